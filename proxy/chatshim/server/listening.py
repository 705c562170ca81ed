"""Serves on a listening socket: accepts connections, drops those that stall, and drains at the end."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web

from chatshim.config import Config
from chatshim.server.dispatch import dispatch
from chatshim.server.gateway import Gateway

BACKLOG = 8192
_CHECKS_PER_LIMIT = 10

# aiohttp logs a malformed request with a traceback and with its bytes, which may hold a key.
_protocol_log = logging.Logger("chatshim.protocol", logging.CRITICAL)


@asynccontextmanager
async def serving(config: Config, sock: socket.socket) -> AsyncIterator[Gateway]:
    """Serves until the block ends, and then waits for the open requests to finish."""
    gateway = Gateway(config)
    server = web.Server(
        partial(dispatch, gateway),
        handler_cancellation=True,  # A client that leaves stops the generation.
        keepalive_timeout=config.limits.request_seconds,  # It bounds the time to send headers, too.
        access_log=None,
        logger=_protocol_log,
    )
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    watch = asyncio.create_task(_drop_stalled_readers(server, gateway))
    try:
        await runner.setup()
        site = web.SockSite(runner, sock, backlog=BACKLOG)
        await site.start()
        try:
            yield gateway
        finally:
            gateway.draining = True
            await site.stop()
            deadline = time.monotonic() + gateway.config.limits.drain_seconds
            while gateway.in_flight and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
    finally:
        watch.cancel()
        await runner.cleanup()
        await gateway.close()


async def _drop_stalled_readers(server: web.Server, gateway: Gateway) -> None:
    """Aborts each connection whose send buffer has not shrunk for `limits.send_seconds`.

    Every kind of reply ends up in that buffer, so one check covers them all, at no cost per write.
    """
    stalls: dict[asyncio.Transport, tuple[int, float]] = {}
    while True:
        await asyncio.sleep(gateway.config.limits.send_seconds / _CHECKS_PER_LIMIT)
        now, earlier, stalls = time.monotonic(), stalls, {}
        # The public `connections` lose sight of a transport that is closed but not yet flushed.
        for transport in list(server._connections.values()):
            if unsent := transport.get_write_buffer_size():
                unsent_before, since = earlier.get(transport, (0, now))
                since = now if unsent < unsent_before else since
                if now - since >= gateway.config.limits.send_seconds:
                    transport.abort()
                else:
                    stalls[transport] = unsent, since
