"""An HTTP server in a thread of its own, so that plain and async tests can both use it."""

import asyncio
import json
import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from aiohttp import web


@dataclass
class Recorded:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    data: bytes

    @cached_property
    def body(self):
        return json.loads(self.data)

    @property
    def is_prewarming(self):
        return self.headers.get("X-Request-Id", "").endswith("-prewarm")


class Loopback:
    """A context manager that records every request, and has `handle` answer it. It can be entered again."""

    def __init__(self, port=0):
        self.port = port
        self.requests = []

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def requests_to(self, path):
        return [request for request in self.requests if request.path == path]

    async def handle(self, request, recorded):
        raise NotImplementedError

    async def receive(self, request):
        data = await request.content.read()
        recorded = Recorded(request.method, request.path, request.query, request.headers, data)
        self.requests.append(recorded)
        return await self.handle(request, recorded)

    async def listen(self, sock):
        server = web.Server(self.receive, handler_cancellation=True, access_log=None)
        self.runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self.runner.setup()
        await web.SockSite(self.runner, sock, backlog=1024).start()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(30)

    def __enter__(self):
        sock = socket.create_server(("127.0.0.1", self.port))
        self.port = sock.getsockname()[1]
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        self.call(self.listen(sock))
        return self

    def stop(self):
        """Go away as a crashed server does, dropping every connection."""
        if not self.loop.is_closed():
            self.call(self.runner.cleanup())
            self.call(self.loop.shutdown_asyncgens())
            self.loop.call_soon_threadsafe(self.loop.stop)
            self.thread.join()
            self.loop.close()

    def start(self):
        """Come back after `stop`, on the same port."""
        self.__enter__()

    def __exit__(self, *_):
        self.stop()
