"""A store in Redis or Valkey, which several machines can share. Each operation is one atomic script."""

import math
from importlib.resources import files
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from chatshim.store.database import FORMAT_VERSION, Address, StoreError

PREFIX = f"chatshim:{FORMAT_VERSION}:"
SOCKET_SECONDS = 2


class RedisDatabase:
    """A `Database` on the server at `url`. The layout of its keys is described in `redis.lua`."""

    def __init__(self, url: str, namespace: str = "") -> None:
        self._prefix = PREFIX + namespace
        self._client = redis.Redis.from_url(
            url,
            socket_timeout=SOCKET_SECONDS,
            socket_connect_timeout=SOCKET_SECONDS,
            # A restart of the server breaks the pooled connections.
            retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        )
        # This connects to nothing, but raises now for an unknown option in the URL.
        self._client.connection_pool.connection_class(**self._client.connection_pool.connection_kwargs)
        self._script = self._client.register_script(
            files(__package__).joinpath("redis.lua").read_text("utf-8")
        )

    def put(self, address: Address, data: bytes, *, size: int, capacity: int, seconds: float) -> bool:
        return bool(self._run("put", _entry(address), _milliseconds(seconds), data, size, capacity))

    def get(self, address: Address, seconds: float) -> bytes | None:
        data: bytes | None = self._run("get", _entry(address), _milliseconds(seconds))
        return data or None

    def delete(self, address: Address) -> None:
        self._run("delete", _entry(address))

    def sweep(self) -> None:
        self._run("sweep")

    def close(self) -> None:
        self._client.close()

    def _run(self, operation: str, *arguments: str | bytes | int) -> Any:
        try:
            return self._script(args=(self._prefix, operation, *arguments))
        except redis.RedisError as error:
            raise StoreError(f"Redis: {error}") from None


def _entry(address: Address) -> str:
    return f"{address.owner}:{address.name}"


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
