"""Keeps one worker process alive on each listening socket, for `--workers N`."""

import asyncio
import contextlib
import logging
import os
import socket
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

from chatshim.config import Config
from chatshim.errors import ConfigError
from chatshim.recording.history import History
from chatshim.runtime.channel import (
    Channel,
    Counts,
    HistoryAnswer,
    HistoryQuery,
    Notice,
    Probed,
    Recorded,
    Remembered,
)
from chatshim.runtime.worker_metrics import WorkerCounts

STEADY_SECONDS = 10
"""A worker that lived this long is replaced at once. Otherwise the delay doubles each time, up to this."""
EXIT_SECONDS = 5
"""Time to exit that a worker gets on top of `limits.drain_seconds`."""

log = logging.getLogger("chatshim")


class WorkerPool:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.counts = WorkerCounts()
        self._history = History(config.record)
        self._channels: dict[Channel, asyncio.Task[None]] = {}
        self._exits: dict[asyncio.subprocess.Process, asyncio.Task[None]] = {}
        self._first_status: asyncio.Future[list[dict[str, Any]]] = asyncio.Future()

    def reload(self, config: Config) -> None:
        self._config = config
        self._history.resize(config.record)
        for channel in self._channels:
            channel.send(config)

    def reprobe(self) -> None:
        for channel in self._channels:
            channel.send(Notice.REPROBE)

    async def probed(self) -> list[dict[str, Any]]:
        """Returns the status of each model, once a worker has found it."""
        return await self._first_status

    async def keep_worker_on(self, listener: socket.socket) -> None:
        """Runs one worker after another on a socket, which stays open so that no connection is refused."""
        delay = 0.0
        with listener:
            while True:
                started = time.monotonic()
                try:
                    await self._run_worker(listener)
                except OSError as error:
                    log.error("Cannot start a worker: %s", error)
                if time.monotonic() - started > STEADY_SECONDS:
                    delay = 0
                log.warning("Replacing a worker%s.", f" in {delay:g} s" if delay else "")
                await asyncio.sleep(delay)
                delay = min(max(2 * delay, 0.5), STEADY_SECONDS)

    async def drain(self) -> None:
        """Tells the workers to stop, waits for them to exit, and kills any that outstay the limit."""
        for channel in self._channels:
            channel.close()
        try:
            if self._exits:
                seconds = self._config.limits.drain_seconds + EXIT_SECONDS
                await asyncio.wait(self._exits.values(), timeout=seconds)
        finally:
            for process in self._exits:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()

    async def _run_worker(self, listener: socket.socket) -> None:
        """Returns when the worker stops accepting, which may be long before it exits."""
        ours, theirs = socket.socketpair()
        draining = asyncio.Event()
        with theirs:
            channel = Channel(*await asyncio.open_connection(sock=ours))
            self._channels[channel] = asyncio.create_task(self._listen(channel, draining))
            channel.send(self._config)
            await self._spawn(listener.fileno(), theirs.fileno())
        await draining.wait()

    async def _listen(self, channel: Channel, draining: asyncio.Event) -> None:
        async def send_total() -> None:
            channel.send(await self.counts.total())

        async def answer(asked: HistoryQuery) -> None:
            await self.counts.total()  # Each worker's newest recordings arrive before its counts.
            channel.send(HistoryAnswer(asked.number, await self._history.answer(asked.query)))

        async with asyncio.TaskGroup() as answers:
            async for message in channel:
                match message:
                    case Probed(status) if not self._first_status.done():
                        self._first_status.set_result(status)
                    case Counts():
                        self.counts.received(channel, message)
                    case Remembered():
                        for other in self._channels.keys() - {channel}:
                            other.send(message)
                    case Notice.COUNTS_WANTED:
                        answers.create_task(send_total())
                    case Recorded():
                        for recording in message.recordings():
                            self._history.put(recording)
                    case HistoryQuery():
                        answers.create_task(answer(message))
                    case Notice.DRAINING:
                        draining.set()
            draining.set()
            self.counts.ended(channel)
        del self._channels[channel]
        channel.close()

    async def _spawn(self, *descriptors: int) -> None:
        # The worker imports from where this process does, and not from the working directory.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "chatshim.runtime.worker", *map(str, descriptors)),
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=descriptors,
        )
        self._exits[process] = asyncio.create_task(self._reap(process))
        log.info("Worker %d started.", process.pid)

    async def _reap(self, process: asyncio.subprocess.Process) -> None:
        if code := await process.wait():
            cause = f"signal {-code}" if code < 0 else f"status {code}"
            log.error("Worker %d ended with %s.", process.pid, cause)
        del self._exits[process]


@contextlib.asynccontextmanager
async def worker_pool(config: Config, listeners: list[socket.socket]) -> AsyncIterator[WorkerPool]:
    """Serves from worker processes. Leaving the block closes their channels, so they drain and exit."""
    if os.name == "nt":
        raise ConfigError("several workers need Linux or macOS. Set workers to 1.")
    pool = WorkerPool(config)
    jobs = *map(pool.keep_worker_on, listeners), pool.counts.keep_fresh()
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield pool
    finally:
        for task in tasks:
            task.cancel()
        await pool.drain()
