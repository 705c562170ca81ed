"""One request from a client: its body, its model, its headers in both directions, and what became of it."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from chatshim.api.body import checked, read_json
from chatshim.errors import ApiError, BadRequest
from chatshim.events import Usage
from chatshim.request import Change
from chatshim.routing.model import Model
from chatshim.scheduling import Work
from chatshim.server.cors import ALLOW_ORIGIN, CorsHeaders, foreign_origin, is_own_page_by_address
from chatshim.server.headers import REWRITTEN_REPLY, REWRITTEN_REQUEST, forwarded
from chatshim.server.keys import KEY_HEADERS

if TYPE_CHECKING:
    from chatshim.server.gateway import Gateway

_is_request_id = re.compile(r"[\w.:-]{1,128}", re.ASCII).fullmatch


class Exchange:
    def __init__(self, http: web.BaseRequest, gateway: "Gateway") -> None:
        self.http = http
        self.gateway = gateway
        self.limits = gateway.config.limits
        self.keys = gateway.keys
        given = http.headers.get("X-Request-Id")
        self.id = given if given and _is_request_id(given) else f"{random.getrandbits(64):016x}"
        self.started = time.monotonic()
        self.path = http.path
        """As a lenient server might read it."""
        self.route = "other"
        self.work = Work(gateway.scheduler)
        self.model: Model | None = None
        self.origin = foreign_origin(http)
        self.cors_headers: CorsHeaders | None = None
        """Set once it is known whose consent the page at `origin` needs."""
        self.changes: list[Change] = []
        self.usage: Usage | None = None
        self.first_token: float | None = None
        self.error: ApiError | None = None
        self.response: web.StreamResponse | None = None
        """Set once its status has been sent."""
        self._from_upstream: Mapping[str, str] | None = None
        self._calls = 0
        self._invited = False

    async def read_chunk(self) -> bytes:
        """The next part of the body, decompressed."""
        http = self.http
        if not self._invited:
            self._invited = True
            if http.headers.get("Expect", "").lower() == "100-continue" and http.version >= HttpVersion11:
                await http.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                http.writer.output_size = 0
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
        """All of the body, of which `start` may have been read already."""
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
        return await self.work(read_json, await self.read_body(), self.limits.nesting)

    async def find_model(self, name: object) -> Model:
        """The model of that name, if the client may use it."""
        try:
            model = await self.gateway.catalog.find(
                name if type(name) is str else checked(name or "", str, "model")
            )
        except ApiError:
            self.keys.require_any(self.http.headers)  # The error names the models.
            raise
        if self.origin:
            self.cors_headers = {}  # A barred page may not read its refusal either.
            self.cors_headers = await self.gateway.cors.admit(self.http, model, self.origin)
        self.keys.require_for(self.http.headers, model.config)
        self.model = model
        return model

    def check_choices(self, count: int) -> None:
        if count > self.limits.choices:
            message = (
                f"The request asks for {count} choices; the most is {self.limits.choices} (limits.choices)."
            )
            raise BadRequest(message, "n", "too_many_choices")

    def upstream_headers(self, dropped: frozenset[str] = REWRITTEN_REQUEST) -> CIMultiDict[str]:
        headers = forwarded(self.http.headers, dropped)
        if not self.keys.may_forward(self.http.headers):
            for name in KEY_HEADERS:
                headers.popall(name, None)
        if "Origin" in headers and is_own_page_by_address(self.http):
            del headers[
                "Origin"
            ]  # The server has another address, and would take the page for a foreign one.
        # vLLM takes this for its own id, which must not repeat.
        headers["X-Request-Id"] = f"{self.id}-{self._calls}" if self._calls else self.id
        self._calls += 1
        return headers

    def answered(self, headers: Mapping[str, str]) -> None:
        self._from_upstream = headers

    def reply_headers(self, dropped: frozenset[str] = REWRITTEN_REPLY) -> CIMultiDict[str]:
        headers = forwarded(self._from_upstream, dropped) if self._from_upstream else CIMultiDict()
        headers["X-Request-Id"] = self.id
        if self.cors_headers and ALLOW_ORIGIN not in headers:
            headers.extend(self.cors_headers)
        if self.changes:
            headers["x-chatshim-changes"] = ", ".join(self.rules)
        return headers

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys([change.rule for change in self.changes]))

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
    is_open: bool = False
    """It needs no key."""
