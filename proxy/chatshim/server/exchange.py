"""One client's request and its reply: reading the body, finding the model, and the headers both ways."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, NamedTuple

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from chatshim.api.body import checked, read_json
from chatshim.concurrency.scheduler import Work
from chatshim.errors import ApiError, BadRequest
from chatshim.pipeline import ReasoningMemory
from chatshim.routing.model import Model
from chatshim.server.capture import Capture
from chatshim.server.cors import ALLOW_ORIGIN, CorsHeaders, foreign_origin, is_own_page_by_address
from chatshim.server.gateway import Gateway
from chatshim.server.headers import REWRITTEN_REPLY, REWRITTEN_REQUEST, forwarded
from chatshim.server.keys import KEY_HEADERS, ClientKey
from chatshim.server.monitoring.record import RequestRecord

MESSAGES_PATHS = ("/v1/messages", "/messages")

_is_request_id = re.compile(r"[\w.:-]{1,128}", re.ASCII).fullmatch


class Exchange(RequestRecord):
    def __init__(self, http: web.BaseRequest, gateway: Gateway) -> None:
        given_id = http.headers.get("X-Request-Id", "")
        request_id = given_id if _is_request_id(given_id) else f"{random.getrandbits(64):016x}"
        super().__init__(request_id, http.method, http.path)
        self.http = http
        self.gateway = gateway
        self.limits = gateway.config.limits
        self.key = ClientKey(http.headers, gateway.config)
        self.key_name = self.key.name
        self.work = Work(gateway.scheduler)
        self.memory = ReasoningMemory(gateway.reasoning, self.key.value, self.work)
        self.origin = foreign_origin(http)
        self.cors_headers: CorsHeaders | None = None
        """Set once it is known which server decides whether the page at `origin` may read the reply."""
        self.response: web.StreamResponse | None = None
        """Set once a streamed reply's status has been sent."""
        self.capture: Capture | None = None
        """Set once the body has been read, if the request is being recorded."""
        self.fallbacks: list[Model] = []
        """The models that are still to be tried if the present one cannot answer."""
        self._upstream_reply_headers: Mapping[str, str] = {}
        self._upstream_calls = 0
        self._expects_continue = http.headers.get("Expect", "").lower() == "100-continue"

    @property
    def is_anthropic_client(self) -> bool:
        """Whether the client expects Anthropic's forms, also on the routes that OpenAI's API shares."""
        return self.path.startswith(MESSAGES_PATHS) or "Anthropic-Version" in self.http.headers

    async def read_chunk(self) -> bytes:
        """Returns the next part of the request's body, decompressed."""
        http = self.http
        if self._expects_continue and http.version >= HttpVersion11 and http.transport:
            self._expects_continue = False
            http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            if http.content.is_eof():
                return http.content.read_nowait()
            async with asyncio.timeout(self.limits.request_seconds):
                return await http.content.readany()
        except TimeoutError:
            raise self._too_slow() from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise BadRequest("The request body does not match its Content-Encoding or its length.") from None

    async def read_body(self, start: bytes = b"") -> bytes:
        """Returns the whole body. `start` is the part of it that has been read already."""
        parts, size = [start] if start else [], len(start)
        declared, is_whole = self.http.content_length or 0, False
        while max(size, declared) <= self.limits.body_bytes:
            if is_whole:
                self.work.weigh(body := b"".join(parts))
                return body
            parts.append(await self.read_chunk())
            size += len(parts[-1])
            is_whole = self.http.content.at_eof()
            if not is_whole and time.monotonic() - self.started > self.limits.request_seconds:
                raise self._too_slow()
        message = f"The request body is larger than {self.limits.body_bytes} bytes (limits.body_bytes)."
        raise ApiError(413, message, code="request_too_large")

    def _too_slow(self) -> ApiError:
        message = (
            f"The request took over {self.limits.request_seconds:g} s to arrive (limits.request_seconds)."
        )
        return ApiError(408, message, code="request_timeout", headers={"Connection": "close"})

    async def read_json(self) -> dict[str, Any]:
        """Returns the body of a request that chatshim answers itself, and begins to record that request."""
        data = await self.read_body()
        self.begin_recording(data)
        body = await self.work(read_json, data, self.limits.nesting)
        self.key.check_adapter(body)
        return body

    def begin_recording(self, body: bytes) -> None:
        if self.gateway.config.record and not self.path.startswith("/chatshim/"):
            self.capture = Capture(self.gateway.history, self, self.key, body)

    async def find_model(self, name: object) -> Model:
        """Returns the model of that name, after checking that the client may use it."""
        try:
            model = await self.gateway.catalog.find(checked(name or "", str, "model"), self.key.models)
        except ApiError:
            self.key.require_any()  # The error names the models.
            raise
        await self.admit(model)
        return model

    async def admit(self, model: Model) -> None:
        """Makes this the request's model, after checking the client's origin and key against it."""
        if self.origin:
            self.cors_headers = {}  # A barred page may not read its refusal either.
            self.cors_headers = await self.gateway.cors.admit(self.http, model, self.origin)
        self.key.require_for(model.config)
        self.model = model

    def check_choices(self, count: int) -> None:
        if count > self.limits.choices:
            message = (
                f"The request asks for {count} choices; the most is {self.limits.choices} (limits.choices)."
            )
            raise BadRequest(message, "n", "too_many_choices")

    def upstream_headers(self, dropped: frozenset[str] = REWRITTEN_REQUEST) -> CIMultiDict[str]:
        """Returns the headers for one more call to the model server on this request's behalf."""
        headers = forwarded(self.http.headers, dropped)
        if not self.key.may_forward():
            for name in KEY_HEADERS:
                headers.popall(name, None)
        if "Origin" in headers and is_own_page_by_address(self.http):
            # The model server has another address, and would take the page for a foreign one.
            del headers["Origin"]
        # vLLM takes this for its own id, which must not repeat.
        headers["X-Request-Id"] = f"{self.id}-{self._upstream_calls}" if self._upstream_calls else self.id
        self._upstream_calls += 1
        return headers

    def answered(self, headers: Mapping[str, str]) -> None:
        """Notes the headers of the model server's reply, which the client's reply will carry."""
        self._upstream_reply_headers = headers

    def reply_headers(self, dropped: frozenset[str] = REWRITTEN_REPLY) -> CIMultiDict[str]:
        headers = forwarded(self._upstream_reply_headers, dropped)
        headers["X-Request-Id"] = self.id
        if self.is_anthropic_client:
            headers["Request-Id"] = self.id
        if self.cors_headers and ALLOW_ORIGIN not in headers:
            headers.extend(self.cors_headers)
        if self.changes:
            headers["x-chatshim-changes"] = ", ".join(self.rules)
        return headers

    def headers_for(self, content_type: str) -> CIMultiDict[str]:
        headers = self.reply_headers()
        headers["Content-Type"] = content_type
        return headers

    def reply(self, body: bytes, status: int = 200, content_type: str = "application/json") -> web.Response:
        return web.Response(body=body, status=status, headers=self.headers_for(content_type))


Handler = Callable[[Exchange], Awaitable[web.StreamResponse]]


class Route(NamedTuple):
    method: str
    path: str
    """In lower case, with no trailing slash. A `{name}` at its end stands for any rest."""
    handler: Handler
    key: Literal["none", "any", "admin", "model"] = "model"
    """The key that it needs: none, any that the config holds, an admin's, or that of the model asked for."""
