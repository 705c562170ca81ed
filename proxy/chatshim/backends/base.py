"""The interface that each server's adapter implements."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, ClassVar

import aiohttp
from msgspec import Struct
from multidict import CIMultiDict

from chatshim import samples
from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.client import KEY_HINT, Json, UpstreamClient, parse
from chatshim.backends.http.errors import UpstreamError, malformed_reply
from chatshim.backends.native import NativeExchange
from chatshim.backends.token_ids import TokenIds
from chatshim.errors import ApiError, BadRequest
from chatshim.events import Logprob
from chatshim.plan import Plan, Prompt, ServerChat, TextPrompt, TokenPrompt
from chatshim.profile import BackendCapabilities, ModelInfo
from chatshim.request import Change

_PAD = "0\n"
"""Follows a separator. Nothing merges with the newline, and the digit shields it from a token that strips."""


class UpstreamRequest(Struct):
    """A plan as a request in a server's own API, with the decoder for its reply."""

    path: str
    body: Json
    decoder: ResponseDecoder
    changes: list[Change] = []


class NoTokenizer(BadRequest):
    """Neither the server nor chatshim can turn this prompt into token ids, or back."""

    def __init__(self, backend: "Backend") -> None:
        message = f"This needs the model's tokenizer, which {backend.capabilities.name} does not offer here."
        super().__init__(message, code="no_tokenizer")


class Backend(ABC):
    """The adapter for one model on one server. It need not be able to tokenize."""

    capabilities: ClassVar[BackendCapabilities]
    keep_alive: ClassVar[bool] = True
    checks_model_name: ClassVar[bool] = False
    takes_turns: ClassVar[bool] = False
    """Whether a second request would end a running stream."""
    refused_headers: ClassVar[tuple[str, ...]] = ()
    """The headers for which it may refuse any request."""
    health_path: ClassVar[str | None] = None
    """What to ask for in a health check, if `/v1/models` would disturb the server."""
    unrelayed_paths: ClassVar[tuple[str, ...]] = ()
    """The starts of the paths that are refused instead of relayed."""
    native_paths: ClassVar[frozenset[str]] = frozenset()
    withheld_headers: ClassVar[tuple[str, ...]] = ()
    """The client's headers that must not go with a planned generation."""
    grammar_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields for which `sanitize_request` may have a grammar to compile."""
    overflow: ClassVar[re.Pattern[str]]
    """Matches the server's messages about a prompt that is too long."""

    model_info: ModelInfo
    is_only_model = True
    """Whether the server lists no other model."""

    def __init__(self, upstream: UpstreamClient, model_entry: Json) -> None:
        self.upstream = upstream
        self.model_entry = model_entry
        """The model's entry in the server's own list."""
        self.model: str = model_entry["id"]
        self._separator: tuple[str, list[int]] | None = None

    @staticmethod
    @abstractmethod
    def recognises(model_entry: Json) -> bool:
        """Returns whether an entry of `/v1/models` comes from this kind of server."""

    @abstractmethod
    async def identity(self) -> object:
        """Checks health. Returns a value that changes with the model, or None if that is not loaded."""

    @abstractmethod
    async def discover(self) -> ModelInfo: ...

    @abstractmethod
    async def build_request(self, plan: Plan) -> UpstreamRequest: ...

    @abstractmethod
    def chat_body(self, plan: Plan, chat: ServerChat) -> Json: ...

    @classmethod
    def configure(cls, upstream: UpstreamClient) -> None:
        """Sets how requests are sent to a server of this kind."""
        upstream.keep_alive, upstream.dropped_headers = cls.keep_alive, cls.refused_headers
        upstream.take_turns(cls.takes_turns)

    @property
    def revision(self) -> object:
        """A value that changes when the model is replaced under its name, even while it is not loaded."""
        return None

    async def server_behind(self) -> UpstreamClient | None:
        """Returns the server that runs the model, if this one only forwards to it. It may load the model."""
        return None

    async def send(self, request: UpstreamRequest, headers: CIMultiDict[str]) -> aiohttp.ClientResponse:
        """Starts a generation, and returns its open response."""
        response = await self.upstream.post(request.path, request.body, headers, once=True)
        if response.status != 200:
            with closing(response):
                raise await self.read_error(response)
        return response

    async def unfinished(self, request: UpstreamRequest) -> ApiError:
        """Returns the error for a reply that ended with no finish reason."""
        return malformed_reply("ended before the generation did")

    async def chat_defaults(self) -> Json:
        """Returns the request fields that stand for server flags which only its chat route obeys."""
        return {}

    async def is_idle(self) -> bool | None:
        """Returns whether the server is working for no client at all, or None if it does not say."""
        return None

    async def score_prompt(self, plan: Plan) -> list[Logprob] | None:
        """Returns the logprobs of the prompt's tokens, or None if the generation's own reply gives them."""
        return None

    def sanitize_request(self, body: Json) -> list[Change]:
        """Repairs in place, or refuses, whatever in a client's own body would crash the server."""
        return []

    def native(self, path: str, body: Json) -> NativeExchange:
        """Reads a request for one of `native_paths`."""
        raise NotImplementedError

    async def text_ids(self, text: str) -> TokenIds:
        """Tokenizes a text with its special tokens parsed, and no token added."""
        raise NoTokenizer(self)

    async def tokenize_with_text(self, text: str) -> list[tuple[int, str]]:
        """Returns the same tokens as `text_ids`, each with its text."""
        return []

    async def detokenize(self, ids: list[int]) -> str:
        raise NoTokenizer(self)

    async def chat_tokens(self, body: Json) -> list[int]:
        """Returns the tokens that the model would get from the server's chat route."""
        raise NoTokenizer(self)

    async def hidden_tokens(self, tokens: dict[str, int]) -> frozenset[str]:
        """Returns those of the special tokens that the server cannot be made to show in its output."""
        return frozenset()

    async def tokenize(self, text: str) -> list[int]:
        return [*await self.text_ids(text)]

    async def sample_chat_tokens(self) -> list[int]:
        return await self.chat_tokens(samples.request_body(samples.chat("u")))

    async def single_tokens(self, words: Iterable[str]) -> dict[str, int]:
        """Returns the id of each of the words that is a single token."""
        wanted = set(words)
        tokens = await self.tokenize_with_text("\n".join(sorted(wanted))) if wanted else []
        return {word: token for token, piece in tokens if (word := piece.strip().lstrip("▁")) in wanted}

    async def ids(self, prompt: Prompt) -> TokenIds:
        """Tokenizes a prompt, in one call to the server however many pieces it has."""
        if isinstance(prompt, TokenPrompt):
            return TokenIds.of(prompt.ids)
        if len(prompt.pieces) == 1:
            return await self.text_ids(prompt.pieces[0])
        # No token spans a special token, so one is put between the pieces and then taken out again.
        # What follows it takes the space that SentencePiece would put before the next piece.
        if self._separator is None:
            special = self.model_info.special_tokens
            marker = min(special, key=lambda text: (text == self.model_info.bos, len(text), text))
            tokens = await self.tokenize(marker + _PAD)
            self._separator = marker, tokens[tokens.index(special[marker]) :]
        marker, separator = self._separator
        ids = await self.text_ids((marker + _PAD).join(prompt.pieces))
        own_markers = (piece.count(marker) for piece in prompt.pieces[:-1])
        return await asyncio.to_thread(ids.without, separator, own_markers)

    async def prompt_tokens(self, plan: Plan) -> TokenIds:
        """Returns the tokens that the model gets for a plan."""
        prompt = plan.prompt
        if isinstance(prompt, ServerChat):
            return TokenIds.of(await self.chat_tokens(self.chat_body(plan, prompt)))
        if isinstance(prompt, TextPrompt) and prompt.added_bos and self.model_info.added_before:
            return TokenIds.of(self.model_info.added_before) + await self.ids(self.after_bos(prompt))
        return await self.ids(prompt)

    async def count_prompt(self, plan: Plan) -> int:
        """Returns the number of a plan's prompt tokens. With no tokenizer, that may take a generation."""
        return len(await self.prompt_tokens(plan))

    async def as_text(self, prompt: Prompt) -> TextPrompt:
        """Turns ids into text for a server that takes none, provided that it gives the same ids again."""
        if isinstance(prompt, TextPrompt):
            return prompt
        text = TextPrompt([await self.detokenize(prompt.ids)])
        added = self.model_info.added_before
        rest = self.after_bos(text).text if added else text.text
        if added + await self.tokenize(rest) + self.model_info.added_after != prompt.ids:
            message = (
                "The server takes no token ids, and it would tokenize their text differently. Send text."
            )
            raise BadRequest(message, "prompt", "unsupported_value")
        return text

    def after_bos(self, prompt: TextPrompt) -> TextPrompt:
        return TextPrompt([prompt.pieces[0].removeprefix(self.model_info.bos or ""), *prompt.pieces[1:]])

    async def room(self, plan: Plan) -> int | None:
        """Returns how many tokens fit after the prompt, for servers that do not work that out."""
        if (context := self.model_info.context) is None:
            return None
        if (used := len(await self.prompt_tokens(plan))) >= context:
            message = f"The prompt has {used} tokens, but the model's context holds {context}."
            raise BadRequest(message, code="context_length_exceeded")
        return context - used

    async def ask(
        self, path: str, body: Json | None = None, expected: Any = Any, *, patient: bool = False
    ) -> Any:
        """Sends a GET, or a POST of `body`, without any client's headers, and returns the reply's JSON."""
        response = await (
            self.upstream.get(path, patient=patient) if body is None else self.upstream.post(path, body)
        )
        if response.status != 200:
            raise await self.read_error(response)
        data = await self.upstream.read(response)
        return parse(data, expected) if data else None

    async def read_error(self, response: aiohttp.ClientResponse) -> ApiError:
        data = await self.upstream.read(response)
        try:
            payload = parse(data)
        except UpstreamError:
            payload = None
        if not isinstance(payload, dict):
            payload = {"error": data[:500].decode(errors="replace") or response.reason}
        return self.error(payload, response.status, response.headers)

    def error(self, payload: Json, status: int | None = None, headers: Mapping[str, str] = {}) -> ApiError:
        """Translates a server's error for the client. An error inside a stream has no `status`."""
        inner = payload.get("error") or payload.get("detail") or payload
        details = inner if isinstance(inner, dict) else {**payload, "message": inner}
        message = str(details.get("message") or inner)
        status = self.status_of(details, message, status)
        kept = {key: value for key, value in details.items() if key not in _OWN_ERROR_KEYS and value}
        if kept.get("type") == "server_error":  # It would contradict a status that blames the request.
            del kept["type"]
        if status < 500 and self.overflow.search(message):
            return BadRequest(message, code="context_length_exceeded", details=kept)
        if status in (400, 413, 415, 422, 501):
            param = details.get("param")
            return BadRequest(message, param if isinstance(param, str) else None, details=kept)
        if status in (401, 403) and self.upstream.key:
            return ApiError(502, self.upstream.key_advice, code="upstream_unauthorized", hint=KEY_HINT)
        if status in (401, 403, 404):
            return ApiError(status, f"The model server says: {message}")
        status = status if status in _RETRYABLE else 502
        retry = {"Retry-After": headers.get("Retry-After", "1")} if status == 429 else None
        code = _RETRYABLE.get(status, "upstream_error")
        return UpstreamError(status, f"The model server says: {message}", code=code, headers=retry)

    def status_of(self, details: Json, message: str, status: int | None) -> int:
        """Returns the status that an error deserves, which is not always the one it came with."""
        code = details.get("code")
        return status or (code if isinstance(code, int) else 502)


_OWN_ERROR_KEYS = frozenset({"message", "code", "param", "error", "detail", "object"})
"""An error's other keys are passed on, since clients match on them."""
_RETRYABLE = {429: "upstream_overloaded", 503: "upstream_loading", 504: "upstream_timeout"}
