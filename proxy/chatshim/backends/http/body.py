"""Reads the body of a server's reply, within the limits on silence and size."""

import asyncio
from time import monotonic
from typing import Self

import aiohttp

from chatshim.backends.http.errors import NETWORK_ERRORS, malformed_reply, network_error
from chatshim.config import Limits


class Body:
    """A reply's body. As a context manager, it replaces aiohttp's timer for each read with a single one."""

    def __init__(self, response: aiohttp.ClientResponse, limits: Limits) -> None:
        self._response = response
        self._content = response.content
        self._limits = limits
        self._waiting_since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        if (connection := self._response.connection) and connection.protocol is not None:
            connection.protocol.read_timeout = None
            self._watch()
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()

    def _watch(self) -> None:
        left = self._limits.idle_seconds - (monotonic() - self._waiting_since if self._waiting_since else 0)
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._watch)
        else:
            self._content.set_exception(TimeoutError())

    async def part(self) -> bytes:
        """Returns as many bytes as have arrived, and none at the end."""
        self._waiting_since = monotonic()
        try:
            return await self._content.readany()
        except NETWORK_ERRORS as error:
            raise network_error(error) from error
        finally:
            self._waiting_since = 0

    async def whole(self) -> bytes:
        parts, room = [], self._limits.event_bytes
        try:
            while True:
                parts.append(await self.part())
                if (room := room - len(parts[-1])) < 0:
                    raise malformed_reply("is larger than limits.event_bytes")
                if self._content.at_eof():
                    return b"".join(parts)
        finally:
            self._response.release()
