"""Keeps what `remember_reasoning` needs: in memory, and in Redis if that is the store. Never in a file."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from cachetools import TTLCache

from chatshim.config import Limits
from chatshim.store.database import StoreError
from chatshim.store.location import is_redis
from chatshim.store.store import Load, Store

ENTRY_BYTES = 512
"""About what an entry takes besides its data."""
REDIS_SECONDS = 0.25
"""How long a chat waits for Redis. It can be answered without."""


class ReasoningStore:
    """Entries by name, within `limits.reasoning_bytes`. They take no room from stored responses."""

    def __init__(self, setting: str | None, limits: Limits) -> None:
        self._redis_url = setting if is_redis(setting) else None
        self._redis: Store | None = None
        self._local: TTLCache[str, bytes] = TTLCache(0, 0)
        self.share: Callable[[str, bytes], None] = lambda _name, _data: None
        """Passes a new entry to the other workers, which `keep` it."""
        self.set_limits(limits)

    def set_limits(self, limits: Limits) -> None:
        self._redis_limits = limits.model_copy(update={"store_bytes": limits.reasoning_bytes})
        if self._redis:
            self._redis.limits = self._redis_limits
        if (self._local.maxsize, self._local.ttl) != (limits.reasoning_bytes, limits.store_seconds):
            self._local = TTLCache(limits.reasoning_bytes, limits.store_seconds, getsizeof=_size)

    def keep(self, name: str, data: bytes) -> bool:
        """Adds or renews an entry in this process's memory. Returns False if it is too large."""
        if fits := _size(data) <= self._local.maxsize // 8:
            self._local[name] = data
        return fits

    async def put(self, key: str, name: str, data: bytes) -> None:
        if not self.keep(name, data):
            return
        self.share(name, data)
        if redis := self._open_redis():
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(REDIS_SECONDS):
                    await redis.put(key, name, data)

    async def get(self, key: str, names: list[str]) -> dict[str, bytes]:
        """Returns those of the entries that are known, which are then kept for longer."""
        found = {name: data for name in names if (data := self._local.get(name))}

        def load_missing(load: Load) -> dict[str, bytes]:
            return {name: data for name in missing if (data := load(name))}

        if (missing := set(names) - found.keys()) and (redis := self._open_redis()):
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(REDIS_SECONDS):
                    found |= await redis.read(key, load_missing)
        for name, data in found.items():
            self.keep(name, data)
        return found

    async def close(self) -> None:
        if self._redis:
            await self._redis.close()

    def _open_redis(self) -> Store | None:
        """Opens it at the first use, since most models never need it."""
        if self._redis_url and self._redis is None:
            self._redis = Store(self._redis_url, self._redis_limits, namespace="reasoning:")
        return self._redis


def _size(data: bytes) -> int:
    return ENTRY_BYTES + len(data)
