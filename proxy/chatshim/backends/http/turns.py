"""Sends one request at a time to a server on which a new request would end a running stream."""

import asyncio
import hashlib
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

POLL_SECONDS = 0.005


class Turns:
    """A queue for one server. A lock file extends it to this user's other workers on the machine."""

    def __init__(self, url: str) -> None:
        self._queue = asyncio.Lock()
        name = hashlib.sha256(f"{Path.home()} {url}".encode()).hexdigest()[:16]
        self._file = FileLock(Path(tempfile.gettempdir(), f"chatshim-{name}.lock"), thread_local=False)

    async def take(self) -> Callable[[], None]:
        """Waits for a turn, and returns the function that ends it."""
        with ExitStack() as held:
            await self._queue.acquire()
            held.callback(self._queue.release)
            while not self._file.is_locked:
                await asyncio.sleep(POLL_SECONDS)  # Also before the first try, so other workers get a chance.
                with suppress(Timeout):
                    self._file.acquire(blocking=False)
            held.callback(self._file.release)
            return held.pop_all().close
