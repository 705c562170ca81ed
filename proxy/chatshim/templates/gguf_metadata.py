"""Reads the metadata at the start of a GGUF file: its template, vocabulary and the like. This blocks."""

import mmap
import struct
from pathlib import Path
from typing import Any

from chatshim.errors import ConfigError

_TEMPLATE = "tokenizer.chat_template"
_MAGICS = (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0")
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
"""The `struct` format of each of GGUF's other value types."""


def read_metadata(path: Path) -> dict[str, Any]:
    """Returns the file's metadata by key, or raises ConfigError."""
    try:
        if not path.is_file():
            raise ValueError("there is no such file here")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.read(8) not in _MAGICS:
                raise ValueError("it does not start as one")
            _, count = _unpack(data, "QQ")
            return {_value(data, _STRING): _value(data, *_unpack(data, "I")) for _ in range(count)}
    except (OSError, ValueError, KeyError, OverflowError, RecursionError, struct.error) as error:
        raise ConfigError(f"{path} is not a readable GGUF file: {error}") from None


def chat_templates(metadata: dict[str, Any]) -> dict[str, str]:
    """Returns the model's templates by name. The main one is called `default`."""
    named = {
        key.removeprefix(_TEMPLATE): value for key, value in metadata.items() if key.startswith(_TEMPLATE)
    }
    return {name[1:] or "default": source for name, source in named.items() if name[:1] in ("", ".")}


def named_token(metadata: dict[str, Any], role: str) -> str | None:
    """Returns the text of the token that has a role, such as `bos`."""
    tokens, token = (
        metadata.get("tokenizer.ggml.tokens") or (),
        metadata.get(f"tokenizer.ggml.{role}_token_id"),
    )
    return tokens[token] if isinstance(token, int) and 0 <= token < len(tokens) else None


def _unpack(data: mmap.mmap, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", data.read(struct.calcsize(f"<{layout}")))


def _value(data: mmap.mmap, kind: int) -> Any:
    if kind == _STRING:
        return data.read(*_unpack(data, "Q")).decode(errors="replace")
    if kind != _ARRAY:
        return _unpack(data, _NUMBERS[kind])[0]
    kind, count = _unpack(data, "IQ")
    if kind in _NUMBERS:
        return list(_unpack(data, f"{count}{_NUMBERS[kind]}"))
    return [_value(data, kind) for _ in range(count)]
