"""Serving on a socket, and draining it."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from chatshim.config import Config
from chatshim.server.dispatch import Dispatcher
from chatshim.server.gateway import Gateway
from chatshim.server.slow_readers import WatchedServer

BACKLOG = 8192

# aiohttp logs a malformed request with a traceback and with its bytes, which may hold a key.
_protocol_log = logging.Logger("chatshim.protocol", logging.CRITICAL)


@asynccontextmanager
async def serving(config: Config, sock: socket.socket) -> AsyncIterator[Gateway]:
    """Serves until the block ends, then drains."""
    gateway = Gateway(config)
    dispatcher = Dispatcher(gateway)
    server = WatchedServer(
        dispatcher.handle,
        handler_cancellation=True,  # A client that leaves stops the generation.
        keepalive_timeout=config.limits.request_seconds,  # It bounds the time to send headers, too.
        access_log=None,
        logger=_protocol_log,
    )
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    watch = asyncio.create_task(server.drop_stalled_readers(lambda: gateway.config.limits.send_seconds))
    try:
        await runner.setup()
        site = web.SockSite(runner, sock, backlog=BACKLOG)
        await site.start()
        try:
            yield gateway
        finally:
            gateway.draining = True
            await site.stop()
            loop = asyncio.get_running_loop()
            deadline = loop.time() + gateway.config.limits.drain_seconds
            while dispatcher.in_flight and loop.time() < deadline:
                await asyncio.sleep(0.02)
    finally:
        watch.cancel()
        await runner.cleanup()
        await gateway.close()
