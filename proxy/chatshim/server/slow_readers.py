"""Disconnects clients that have stopped reading their replies."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web

_CHECKS_PER_LIMIT = 10


class WatchedServer(web.Server):
    """A server that watches the send buffer of each connection.

    Every kind of reply ends up in that buffer, so one check covers them all, at no cost per write.
    """

    async def drop_stalled_readers(self, send_seconds: Callable[[], float]) -> None:
        """Runs until cancelled, and aborts each connection whose buffer has not shrunk for that long."""
        stalls: dict[asyncio.Transport, tuple[int, float]] = {}
        while True:
            await asyncio.sleep(send_seconds() / _CHECKS_PER_LIMIT)
            now, earlier, stalls = time.monotonic(), stalls, {}
            # A handler forgets its transport on closing it, but the transport lives until it is flushed.
            for transport in list(self._connections.values()):
                if unsent := transport.get_write_buffer_size():
                    unsent_before, since = earlier.get(transport, (0, now))
                    since = now if unsent < unsent_before else since
                    if now - since >= send_seconds():
                        transport.abort()
                    else:
                        stalls[transport] = unsent, since
