"""Runs the proxy for the length of one command, so that the command sees just what a client would."""

import json
import logging
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from chatshim.config import MEMORY, Config
from chatshim.errors import ApiError
from chatshim.logs.formats import set_up_logging
from chatshim.server import Gateway, serving


class LocalProxy:
    def __init__(self, gateway: Gateway, session: aiohttp.ClientSession) -> None:
        self.gateway = gateway
        self._session = session

    async def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Returns the reply's JSON, or raises the `ApiError` that a client would get."""
        async with self._session.post(path, data=json.dumps(body)) as response:
            answer: dict[str, Any] = await response.json()
        if response.status != 200:
            error = answer["error"]
            raise ApiError(response.status, error["message"], code=error["code"], param=error["param"])
        return answer


@asynccontextmanager
async def local_proxy(config: Config) -> AsyncIterator[LocalProxy]:
    """Serves on a free loopback port, under a key that only this process knows."""
    set_up_logging("text")
    logging.getLogger("chatshim").setLevel(logging.ERROR)  # The command reports the rest itself.
    key = secrets.token_hex()
    private = config.model_copy(update={"api_keys": [key], "workers": 1, "store": MEMORY})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with (
            serving(private, listener) as gateway,
            aiohttp.ClientSession(
                f"http://127.0.0.1:{listener.getsockname()[1]}",
                headers={"Authorization": f"Bearer {key}"},
                timeout=aiohttp.ClientTimeout(),
            ) as session,
        ):
            gateway.access_log.is_enabled = False
            yield LocalProxy(gateway, session)
