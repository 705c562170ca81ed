"""Writes a reply in parts, with pings while it is silent, so that no load balancer drops it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Self

from aiohttp import web
from multidict import CIMultiDict

from chatshim.server.exchange import Exchange

PING = b": ping\n\n"


class Stream:
    """Sends its status with the first write, so that a failure before that can have a status of its own."""

    def __init__(
        self, exchange: Exchange, headers: Callable[[], CIMultiDict[str]], status: int = 200
    ) -> None:
        self._exchange = exchange
        self._headers = headers
        self._status = status
        self._written_at = -inf
        self._timer: asyncio.TimerHandle | None = None
        self._ping: asyncio.Task[None] | None = None
        self.takes_ping = True
        """False while an event is only partly written."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.takes_ping = False
        if self._timer:
            self._timer.cancel()

    async def write(self, data: bytes) -> None:
        """Writes a part. This waits for a slow client, and so slows the model server down."""
        self._written_at = monotonic()
        if (response := self._exchange.response) is None:
            response = await self._prepare()
        await response.write(data)

    async def end(self, last: bytes = b"") -> web.StreamResponse:
        self.takes_ping = False
        response = self._exchange.response or await self._prepare()
        await response.write_eof(last)
        return response

    def keep_alive(self, wait: float | None = None) -> None:
        """Starts the pings. The first comes after `wait`, if that is not the usual time."""
        if self._timer:
            self._timer.cancel()
        wait = wait or self._exchange.limits.ping_seconds
        self._timer = asyncio.get_running_loop().call_later(wait, self._ping_if_silent)

    def _ping_if_silent(self) -> None:
        left = self._written_at + self._exchange.limits.ping_seconds - monotonic()
        if left <= 0 and (self._ping is None or self._ping.done()):
            self._ping = asyncio.create_task(self._send_ping())
        self.keep_alive(max(left, 0))

    async def _send_ping(self) -> None:
        if self.takes_ping:
            with suppress(ConnectionError):
                await self.write(PING)

    async def _prepare(self) -> web.StreamResponse:
        exchange, headers = self._exchange, self._headers()
        if "event-stream" in headers.get("Content-Type", ""):
            headers["Cache-Control"] = "no-cache"
            headers["X-Accel-Buffering"] = "no"
        response = exchange.response = web.StreamResponse(status=self._status, headers=headers)
        await response.prepare(exchange.http)
        return response
