"""A streamed reply, line by line."""

import asyncio
from time import monotonic
from typing import Self

import aiohttp

from chatshim.backends.transport import NETWORK_ERRORS, garbled, network_fault
from chatshim.config import Limits


class Lines:
    """Gives as many lines as have arrived at each call, and fails a server that stays silent."""

    def __init__(self, response: aiohttp.ClientResponse, limits: Limits) -> None:
        self._response = response
        self._limit = limits.event_bytes
        self._patience = limits.idle_seconds
        self._partial = bytearray()
        self._waiting_since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        # aiohttp would set a new timer for every token.
        if (connection := self._response.connection) and connection.protocol is not None:
            connection.protocol.read_timeout = None
            self._watch()
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()

    def _watch(self) -> None:
        left = self._patience - (monotonic() - self._waiting_since if self._waiting_since else 0)
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._watch)
        else:
            self._response.content.set_exception(TimeoutError())

    async def read(self) -> list[bytes] | None:
        """None at the end. A last line that lacks its line end is a cut event, and is not given."""
        self._waiting_since = self._waiting_since or monotonic()
        try:
            data = await self._response.content.readany()
        except NETWORK_ERRORS as error:
            raise network_fault(error) from error
        self._waiting_since = 0
        if not data:
            return None
        lines = data.split(b"\n")
        rest = lines.pop()
        if rest or self._partial or len(data) > self._limit:
            self._join_parts(lines, rest)
        return lines

    def _join_parts(self, lines: list[bytes], rest: bytes) -> None:
        if self._partial and lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        if max(map(len, [self._partial, *lines])) > self._limit:
            raise garbled("holds an event larger than limits.event_bytes")
