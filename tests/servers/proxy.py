"""chatshim itself, in the test's process or as a user runs it, and a client for it."""

import contextlib
import json
import socket
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import aiohttp
import openai
import yaml

from tests.servers.process import free_port, running

CHATSHIM = (sys.executable, "-m", "chatshim")


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        """The JSON of each event of a stream, without the closing [DONE]."""
        data = [line[5:].strip() for line in self.text.split("\n") if line.startswith("data:")]
        return [json.loads(item) for item in data if item != "[DONE]"]


class Client:
    """Talks to any server. `gateway` is set for chatshim in this process, `process` for a child."""

    def __init__(self, url, *, gateway=None, process=None):
        self.url, self.gateway, self.process = url, gateway, process
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True, limit=0))

    @cached_property
    def openai(self):
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0)

    async def request(self, method, path, **options):
        async with self.session.request(method, self.url + path, **options) as response:
            return Reply(response.status, response.headers, await response.text(errors="replace"))

    async def get(self, path, headers=None):
        return await self.request("GET", path, headers=headers)

    async def post(self, path, body, headers=None):
        """Send `body` as JSON, or as it stands if it is bytes."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | (headers or {})
        return await self.request("POST", path, data=data, headers=headers)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.session.close()
        if "openai" in vars(self):
            await self.openai.close()


def config_for(upstream=None, *, config=None, **model_keys):
    """The model "m" on `upstream` (a URL, a server, or a list of them), plus `config`'s top-level keys."""
    replicas = upstream if isinstance(upstream, list) else [upstream]
    model = {"upstream": [getattr(replica, "url", replica) for replica in replicas], **model_keys}
    return {"models": {"m": model}} | (config or {})


@contextlib.asynccontextmanager
async def chatshim_in_process(config):
    # Imported here, so that a fault in the proxy fails only the tests that run it.
    from chatshim.config import Config
    from chatshim.server import serving

    with socket.create_server(("127.0.0.1", 0)) as sock:
        url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        async with (
            serving(Config.model_validate({"store": "memory"} | config), sock) as gateway,
            Client(url, gateway=gateway) as client,
        ):
            yield client


@contextlib.contextmanager
def chatshim_process(*arguments, config=None, program=CHATSHIM, ready="/chatshim/ready", port=None, env=None):
    """Run `chatshim serve ARGUMENTS` outside the checkout, with `config` written to a file if it is given."""
    port = port or free_port()
    command = [*program, "serve", *arguments, "--listen", f"127.0.0.1:{port}"]
    with tempfile.TemporaryDirectory() as folder:
        if config:
            path = Path(folder, "config.yaml")
            path.write_text(yaml.safe_dump(config), encoding="utf-8")
            command += ["--config", path]
        with running("chatshim", command, port, ready=ready, env=env, cwd=folder, seconds=90) as server:
            yield server
