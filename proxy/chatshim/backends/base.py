"""The interface that each server's adapter implements."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import aiohttp
from msgspec import Struct

from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.client import Json, UpstreamClient, parse
from chatshim.backends.http.errors import UpstreamError
from chatshim.backends.native import NativeExchange
from chatshim.backends.token_ids import TokenIds
from chatshim.errors import ApiError, BadRequest
from chatshim.events import Event
from chatshim.plan import Plan, Prompt, ServerChat, TextPrompt, TokenPrompt
from chatshim.profile import BackendCapabilities, ModelInfo
from chatshim.request import Change

_PAD = "0\n"
"""Nothing merges with the newline, and the digit keeps it from a token that swallows white space."""


class UpstreamRequest(Struct):
    """A plan in a server's dialect."""

    path: str
    body: Json
    reader: Callable[[Plan, Callable[[Event], None]], ResponseDecoder]
    changes: list[Change] = []


class Backend(ABC):
    """One model on one server."""

    capabilities: ClassVar[BackendCapabilities]
    keep_alive: ClassVar[bool] = True
    checks_model_name: ClassVar[bool] = False
    native_paths: ClassVar[frozenset[str]] = frozenset()
    grammar_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields for which `screen` may have a grammar to compile."""
    overflow: ClassVar[re.Pattern[str]]
    """Matches its messages about a prompt that is too long."""

    model_info: ModelInfo

    def __init__(self, upstream: UpstreamClient, model_entry: Json) -> None:
        self.upstream = upstream
        self.model_entry = model_entry
        """The model's entry in the server's own list."""
        self.model: str = model_entry["id"]
        self._joint: tuple[str, list[int]] | None = None

    @staticmethod
    @abstractmethod
    def recognises(model_entry: Json) -> bool:
        """Whether an entry of `/v1/models` comes from this kind of server."""

    @abstractmethod
    async def identity(self) -> object:
        """A health check. The value changes when the model may have; None means that it is not loaded."""

    @abstractmethod
    async def discover(self) -> ModelInfo: ...

    @abstractmethod
    async def text_ids(self, text: str) -> TokenIds:
        """With control tokens parsed, and no token added."""

    @abstractmethod
    async def tokenize_with_text(self, text: str) -> list[tuple[int, str]]:
        """The same tokens, each with its text."""

    @abstractmethod
    async def detokenize(self, ids: list[int]) -> str: ...

    @abstractmethod
    async def chat_tokens(self, body: Json) -> list[int]:
        """What the model would get from the server's chat route."""

    @abstractmethod
    async def build_request(self, plan: Plan) -> UpstreamRequest: ...

    @abstractmethod
    def chat_body(self, plan: Plan, chat: ServerChat) -> Json: ...

    async def chat_defaults(self) -> Json:
        """Returns request fields that stand for the server's flags, where only its chat route heeds those."""
        return {}

    def sanitize_request(self, body: Json) -> list[Change]:
        """Mend or refuse whatever in a client's own body would kill the server."""
        return []

    def native(self, path: str, body: Json) -> NativeExchange:
        raise NotImplementedError

    async def tokenize(self, text: str) -> list[int]:
        return [*await self.text_ids(text)]

    async def sample_chat_tokens(self) -> list[int]:
        return await self.chat_tokens({"messages": [{"role": "user", "content": "a"}]})

    async def single_tokens(self, words: Iterable[str]) -> dict[str, int]:
        """Those of the words that are one token each."""
        wanted = set(words)
        tokens = await self.tokenize_with_text("\n".join(sorted(wanted))) if wanted else []
        return {word: token for token, piece in tokens if (word := piece.strip().lstrip("▁")) in wanted}

    async def ids(self, prompt: Prompt) -> TokenIds:
        """A prompt's tokens, in one call however many pieces it has."""
        if isinstance(prompt, TokenPrompt):
            return TokenIds.of(prompt.ids)
        if len(prompt.pieces) == 1:
            return await self.text_ids(prompt.pieces[0])
        # No token spans a control token, so one is put between the pieces and then taken out again.
        # What follows it takes the space that SentencePiece would put before the next piece.
        if self._joint is None:
            marker = min(
                self.model_info.special_tokens,
                key=lambda text: (text == self.model_info.bos, len(text), text),
            )
            tokens = await self.tokenize(marker + _PAD)
            self._joint = marker, tokens[tokens.index(self.model_info.special_tokens[marker]) :]
        marker, joint = self._joint
        ids = await self.text_ids((marker + _PAD).join(prompt.pieces))
        return await asyncio.to_thread(ids.without, joint, (one.count(marker) for one in prompt.pieces[:-1]))

    async def prompt_tokens(self, plan: Plan) -> TokenIds:
        """What the model gets for a plan."""
        prompt = plan.prompt
        if isinstance(prompt, ServerChat):
            return TokenIds.of(await self.chat_tokens(self.chat_body(plan, prompt)))
        if isinstance(prompt, TextPrompt) and prompt.added_bos and self.model_info.added_before:
            return TokenIds.of(self.model_info.added_before) + await self.ids(self.after_bos(prompt))
        return await self.ids(prompt)

    def after_bos(self, prompt: TextPrompt) -> TextPrompt:
        return TextPrompt([prompt.pieces[0].removeprefix(self.model_info.bos or ""), *prompt.pieces[1:]])

    async def room(self, plan: Plan) -> int | None:
        """How many tokens fit after the prompt, for servers that do not work that out."""
        if self.model_info.context is None:
            return None
        used = len(await self.prompt_tokens(plan))
        if used >= self.model_info.context:
            message = (
                f"The prompt has {used} tokens, but the model's context holds {self.model_info.context}."
            )
            raise BadRequest(message, code="context_length_exceeded")
        return self.model_info.context - used

    async def ask(
        self, path: str, body: Json | None = None, form: Any = Any, *, patient: bool = False
    ) -> Any:
        """One of chatshim's own calls, which carries nothing of a client's but the body."""
        response = await (
            self.upstream.get(path, patient=patient) if body is None else self.upstream.post(path, body)
        )
        if response.status != 200:
            raise await self.refusal(response)
        data = await self.upstream.read(response)
        return parse(data, form) if data else None

    async def refusal(self, response: aiohttp.ClientResponse) -> ApiError:
        data = await self.upstream.read(response)
        try:
            payload = parse(data)
        except UpstreamError:
            payload = None
        if not isinstance(payload, dict):
            payload = {"error": data[:500].decode(errors="replace") or response.reason}
        return self.error(payload, response.status, response.headers)

    def error(self, payload: Json, status: int | None = None, headers: Mapping[str, str] = {}) -> ApiError:
        """A server's error, from a reply with that status or from a stream, as the client should get it."""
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
            return ApiError(502, self.upstream.key_advice, code="upstream_unauthorized")
        if status in (401, 403, 404):
            return ApiError(status, f"The model server says: {message}")
        status = status if status in _RETRYABLE else 502
        retry = {"Retry-After": headers.get("Retry-After", "1")} if status == 429 else None
        code = _RETRYABLE.get(status, "upstream_error")
        return UpstreamError(status, f"The model server says: {message}", code=code, headers=retry)

    def status_of(self, details: Json, message: str, status: int | None) -> int:
        """The status that an error deserves, which is not always the one it came with."""
        code = details.get("code")
        return status or (code if isinstance(code, int) else 502)


_OWN_ERROR_KEYS = frozenset({"message", "code", "param", "error", "detail", "object"})
"""Clients match on what else a server says of a bad request, such as llama.cpp's `type` and `n_ctx`."""
_RETRYABLE = {429: "upstream_overloaded", 503: "upstream_loading", 504: "upstream_timeout"}
