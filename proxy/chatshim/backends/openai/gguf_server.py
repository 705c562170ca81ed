"""The base of the adapters for servers that run a GGUF file, but take only text and hide its template."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from chatshim.backends import gguf_vocabulary
from chatshim.backends.base import NoTokenizer
from chatshim.backends.http.client import Json
from chatshim.backends.openai.backend import OpenAi
from chatshim.backends.token_ids import TokenIds
from chatshim.errors import BadRequest, ConfigError
from chatshim.plan import Prompt
from chatshim.profile import ModelInfo
from chatshim.templates.gguf_metadata import chat_templates, named_token, read_metadata

if TYPE_CHECKING:
    from tokenizers import Tokenizer

MAX_TOKENIZED = 8_000_000
"""Characters. Tokenizing takes many times a text's own memory."""
_SAMPLE = "It's 20461:\n\n\tx_y = {'aB': [1.5]};   naïve 日本語 🙂 END"
"""Tokenizers that split words differently give this text different numbers of tokens."""


class GgufServer(OpenAi):
    _tokenizer: "Tokenizer | None" = None
    control_tokens: frozenset[str] = frozenset()

    @abstractmethod
    async def count_on_server(self, text: str) -> int:
        """Returns how many tokens the server makes of a raw prompt, those that it adds included."""

    async def read_file(self, path: str) -> Json:
        """Returns the metadata of the file that the server names, or none if it cannot be read from here."""
        try:
            return await asyncio.to_thread(read_metadata, Path(path))
        except ConfigError:
            return {}

    async def describe(self, metadata: Json) -> ModelInfo:
        """Returns what GGUF metadata says of the model, and keeps its tokenizer if the server agrees."""
        templates = chat_templates(metadata)
        info = ModelInfo(
            fingerprint=(len(metadata.get("tokenizer.ggml.tokens") or ()),),
            context=None,
            slots=1,
            template=templates.pop("default", None),
            template_origin="from the model's file",
            variants=templates,
            bos=named_token(metadata, "bos"),
            eos=named_token(metadata, "eos"),
            special_tokens=await asyncio.to_thread(gguf_vocabulary.special_tokens, metadata),
        )
        self.control_tokens = gguf_vocabulary.control_tokens(metadata)
        # The metadata does not settle whether BOS is added: without the key, each engine has its own default.
        added = await self.count_on_server("a") - 1
        if added > 0 and info.bos:
            info.added_before = [metadata["tokenizer.ggml.bos_token_id"]]
        self._tokenizer = await asyncio.to_thread(gguf_vocabulary.build_tokenizer, metadata)
        if self._tokenizer and len(await self.text_ids(_SAMPLE)) + added != await self.count_on_server(
            _SAMPLE
        ):
            self._tokenizer = None
        return info

    async def text_ids(self, text: str) -> TokenIds:
        if self._tokenizer is None:
            raise NoTokenizer(self)
        if len(text) > MAX_TOKENIZED:
            message = f"chatshim tokenizes at most {MAX_TOKENIZED:,} characters for {self.capabilities.name}."
            raise BadRequest(message, code="request_too_large")
        [encoding] = await asyncio.to_thread(self._tokenizer.encode_batch_fast, [text])
        return TokenIds.of(encoding.ids)

    async def single_tokens(self, words: Iterable[str]) -> dict[str, int]:
        if self._tokenizer is None:
            special = self.model_info.special_tokens
            return {word: special[word] for word in words if word in special}
        return {word: token for word in words if (token := self._tokenizer.token_to_id(word)) is not None}

    async def detokenize(self, ids: list[int]) -> str:
        if self._tokenizer is None:
            raise NoTokenizer(self)
        self.check_ids(ids, "prompt")
        text: str = await asyncio.to_thread(self._tokenizer.decode, ids, skip_special_tokens=False)
        return text

    def check_ids(self, ids: list[int], param: str) -> None:
        size = self._tokenizer.get_vocab_size() if self._tokenizer else 0
        if not all(type(token) is int and 0 <= token < size for token in ids):
            message = f"'{param}' holds a token id that chatshim does not know to be in the vocabulary."
            raise BadRequest(message, param)

    async def wire_prompt(self, prompt: Prompt) -> str:
        """Returns the text to send. The server's own BOS cannot be turned off, so ours is left out."""
        text = await self.as_text(prompt)
        return self.after_bos(text).text if self.model_info.added_before else text.text
