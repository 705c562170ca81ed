"""Reads the model's tokenizer from the Hub, for what TGI cannot tell. Every call here blocks."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from chatshim.errors import BadRequest, ConfigError
from chatshim.templates.hub import fetch_files

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class _AddedToken(msgspec.Struct):
    content: str
    special: bool = False


class _TokenizerFile(msgspec.Struct):
    added_tokens: list[_AddedToken] = []


class Vocabulary:
    def __init__(self, model_id: str) -> None:
        self._spec = f"hf:{model_id}"
        self._path: Path | None = None

    def special_tokens(self) -> list[str]:
        if self._spec.startswith("hf:/"):
            raise ConfigError("The server names its model by a path, so the Hub has no tokenizer for it.")
        path = fetch_files(self._spec, ["tokenizer.json"]) / "tokenizer.json"
        if not path.is_file():
            raise ConfigError(f"{self._spec} has no tokenizer.json")
        self._path = path
        added = msgspec.json.decode(path.read_bytes(), type=_TokenizerFile).added_tokens
        return [token.content for token in added if token.special]

    def decode(self, ids: list[int]) -> str:
        if self._path is None:
            message = (
                "TGI takes no token ids, and the model's tokenizer is not at hand to turn them into text."
            )
            raise BadRequest(message, "prompt", "unsupported_value")
        text: str = self._tokenizer.decode(ids, skip_special_tokens=False)
        return text

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self._path))
