"""A real llama.cpp whose model is forced to write a given reply, token by token, and a client for it."""

import asyncio
import contextlib
import json
import time
from collections import deque
from dataclasses import dataclass

import aiohttp

from tests.corpus import SHARED
from tests.servers.llama import LATEST, llama_server
from tests.servers.tap import Tap


@dataclass
class Step:
    """What one request cost before its first token."""

    read: int
    seconds: float


class ForcingRelay(Tap):
    """Gives each generation a grammar that allows only the tokens of the next of `replies`."""

    def __init__(self, server):
        super().__init__(server)
        self.replies = deque()
        self.last_request = time.monotonic()

    async def handle(self, request, recorded):
        if recorded in self.generating_requests[-1:] and self.replies:
            rule = " ".join(f"<[{token}]>" for token in self.replies.popleft())
            recorded.data = json.dumps(recorded.body | {"grammar": f"root ::= {rule}"}).encode()
        try:
            return await super().handle(request, recorded)
        finally:
            if recorded.method == "POST":
                self.last_request = time.monotonic()

    async def force(self, client, text):
        self.replies.append((await post(client, self.server.url + "/tokenize", {"content": text}))["tokens"])

    async def until_quiet(self, seconds=1):
        """Stands for a user who reads the answer for as long as the server is kept busy."""
        self.last_request = time.monotonic()
        while self.open_generations or time.monotonic() - self.last_request < seconds:
            await asyncio.sleep(0.05)


@contextlib.contextmanager
def forced_server(template_name, **options):
    """Runs the 135M test model under a published template."""
    path = SHARED / f"data/chat-templates/{template_name}.jinja"
    if not path.exists():
        raise SystemExit(f"This needs a published chat template, at {path}.")
    template = path.read_text(encoding="utf-8")
    with (
        llama_server(LATEST, template=template, context=8192, **options) as server,
        ForcingRelay(server) as relay,
    ):
        yield relay


def client_session():
    timeout = aiohttp.ClientTimeout(total=600)
    connector = aiohttp.TCPConnector(force_close=True)
    return aiohttp.ClientSession(connector=connector, timeout=timeout, raise_for_status=True)


async def post(client, url, body):
    async with client.post(url, json=body) as response:
        return await response.json()


async def stream(client, url, body, first_word=""):
    """Returns a stream's events, and the seconds until the first of them that holds `first_word`."""
    start, seconds, events = time.perf_counter(), None, []
    async with client.post(url, json=body | {"stream": True}) as response:
        async for line in response.content:
            if line.startswith(b"data: {"):
                if seconds is None and first_word.encode() in line:
                    seconds = time.perf_counter() - start
                events.append(json.loads(line[6:]))
    return events, seconds
