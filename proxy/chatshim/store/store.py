"""The store as requests use it: private to each API key, off the event loop, and never waited for long."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from chatshim.config import Limits
from chatshim.store.database import Address, StoreError
from chatshim.store.location import open_database

BLOCK = 4096
"""Sizes are rounded up to this, which bounds the number of entries too."""
WAIT_SECONDS = 5
SWEEP_SECONDS = 60
THREADS = 8

T = TypeVar("T")
Load = Callable[[str], bytes | None]

log = logging.getLogger("chatshim")


class Store:
    """Has threads of its own, so that a slow store and other slow work do not hold each other up."""

    def __init__(self, setting: str | None, limits: Limits, namespace: str = "") -> None:
        self.limits = limits
        self._database = open_database(setting, namespace)
        self._threads = ThreadPoolExecutor(THREADS, "store")
        self._logged_error: str | None = None
        self._sweeping = asyncio.create_task(self._keep_sweeping())

    async def put(self, key: str, name: str, data: bytes) -> None:
        """Returns once the entry would survive the end of this process. Raises `StoreError` otherwise."""
        capacity, seconds = self.limits.store_bytes, self.limits.store_seconds
        size = -(-len(data) // BLOCK) * BLOCK
        put = partial(
            self._database.put, _address(key, name), data, size=size, capacity=capacity, seconds=seconds
        )
        if len(data) > capacity // 4 or not await self._run(put):
            log.warning("A response of %d bytes is too large to store (limits.store_bytes).", len(data))
            raise StoreError("it is too large for limits.store_bytes")
        self._logged_error = None

    async def read(self, key: str, job: Callable[[Load], T]) -> T:
        """Runs `job` in a thread, with a function that loads any of the key's entries by name."""
        seconds = self.limits.store_seconds
        return await self._run(partial(job, lambda name: self._database.get(_address(key, name), seconds)))

    async def delete(self, key: str, name: str) -> None:
        await self._run(partial(self._database.delete, _address(key, name)))

    async def close(self) -> None:
        self._sweeping.cancel()
        with suppress(StoreError):
            await self._run(self._database.close)
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _keep_sweeping(self) -> None:
        while True:
            with suppress(StoreError):
                await self._run(self._database.sweep)
            await asyncio.sleep(min(self.limits.store_seconds / 4, SWEEP_SECONDS))

    async def _run(self, job: Callable[[], T]) -> T:
        """A failure is logged once, and again only after an entry has been stored in between."""
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._threads, job)
        except (StoreError, TimeoutError) as error:
            problem = str(error) or f"no answer in {WAIT_SECONDS} s"
            if problem != self._logged_error:
                self._logged_error = problem
                log.warning("The store cannot be used: %s", problem)
            raise StoreError("the store is full or down, and the log says why") from None


def _address(key: str, name: str) -> Address:
    """The database holds neither a key nor an id, with which a reader of it could act as the client."""
    return Address(*(hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest() for text in (key, name)))
