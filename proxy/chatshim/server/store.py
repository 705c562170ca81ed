"""Recent replies of the Responses API: a file each, in a folder that one instance's workers share.

A file's time is that of its last use. No worker keeps a list, so any of them can serve any entry,
and none is orphaned when a worker dies.
"""

import asyncio
import hashlib
import logging
import os
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from chatshim.config import Limits

BLOCK = 4096
"""The unit in which a file takes up space."""
LARGE_ENTRY = 256 * 1024
"""From this size, an entry is written in a thread."""

log = logging.getLogger("chatshim")


class Store:
    """Each time a quarter of the limit has been written, a sweep leaves the half that was used last.

    The remaining quarter is room for what is written while it runs.
    """

    def __init__(self, shared: Path | None) -> None:
        self._shared = shared
        self._opened = ExitStack()
        self._sweep: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._limits = Limits()
        """Those of the latest entry, since a reload may have changed them."""

    async def put(self, key: str, name: str, data: bytes, limits: Limits) -> bool:
        """Whether it was kept."""
        self._limits = limits
        quarter = limits.store_bytes // 4
        if len(data) > quarter:
            log.warning("A response of %d bytes is too large to store (limits.store_bytes)", len(data))
            return False
        try:
            path = self._path(key, name)
            if len(data) > LARGE_ENTRY:
                await asyncio.to_thread(_write, path, data)
            else:
                _write(path, data)
            is_due = self._count(len(data), quarter)
        except OSError as error:
            log.warning("A response could not be stored: %s", error)
            return False
        if is_due:
            while self._sweep and not self._sweep.done():  # Writing must not outrun sweeping.
                await asyncio.shield(self._sweep)
            self._start_sweep()
        elif self._timer is None:
            self._sweep_later()
        return True

    def get(self, key: str, name: str, limits: Limits) -> bytes | None:
        """Blocks, so it belongs in a thread. To read an entry is to use it."""
        now = time.time()
        try:
            with Path(self._path(key, name)).open("rb") as file:
                if now - os.fstat(file.fileno()).st_mtime > limits.store_seconds:
                    return None
                os.utime(file.fileno(), (now, now))
                return file.read()
        except FileNotFoundError:
            return None

    def delete(self, key: str, name: str) -> None:
        """Blocks, so it belongs in a thread."""
        Path(self._path(key, name)).unlink(missing_ok=True)

    def close(self) -> None:
        for pending in (self._timer, self._sweep):
            if pending:
                pending.cancel()
        self._opened.close()

    @cached_property
    def _folder(self) -> Path:
        root = self._shared or Path(
            self._opened.enter_context(
                tempfile.TemporaryDirectory(prefix="chatshim-", ignore_cleanup_errors=True)
            )
        )
        (root / "responses").mkdir(mode=0o700, exist_ok=True)
        return root / "responses"

    @cached_property
    def _tally(self) -> int:
        """A file with a byte for each block written since the last sweep: appending is an atomic sum."""
        tally = os.open(self._folder.with_suffix(".tally"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._opened.callback(os.close, tally)
        return tally

    def _path(self, key: str, name: str) -> str:
        """Without the key that made an entry, its file cannot even be named."""
        digest = hashlib.sha256(f"{len(key)} {key} {name}".encode(errors="surrogatepass"))
        return f"{self._folder}/{digest.hexdigest()}"

    def _count(self, size: int, period: int) -> bool:
        """Whether, with these, all the workers have written another `period` bytes."""
        os.write(self._tally, bytes(_blocks(size)))
        if os.lseek(self._tally, 0, os.SEEK_CUR) * BLOCK < period:
            return False
        os.ftruncate(self._tally, 0)
        return True

    def _sweep_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(self._limits.store_seconds / 4, self._start_sweep)

    def _start_sweep(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._sweep_later()
        if not self._sweep or self._sweep.done():
            self._sweep = asyncio.create_task(asyncio.to_thread(_sweep, self._folder, self._limits))


def _blocks(size: int) -> int:
    return -(-size // BLOCK)


def _write(path: str, data: bytes) -> None:
    now = time.time()
    with open(path, "wb") as file:  # noqa: PTH123
        file.write(data)
        file.flush()
        os.utime(file.fileno(), (now, now))  # The kernel's own stamps are too coarse to order entries.


def _sweep(folder: Path, limits: Limits) -> None:
    entries = []
    # Another worker may be sweeping too, and the folder goes at exit.
    with suppress(FileNotFoundError), os.scandir(folder) as listing:
        for entry in listing:
            with suppress(FileNotFoundError):
                status = entry.stat()
                entries.append((status.st_mtime, status.st_size, entry.name))
    room, oldest = limits.store_bytes // 2, time.time() - limits.store_seconds
    for used, size, name in sorted(entries, reverse=True):
        room -= _blocks(size) * BLOCK
        if room < 0 or used < oldest:
            (folder / name).unlink(missing_ok=True)
