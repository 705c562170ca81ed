"""Decides where a worker's CPU-heavy jobs run, so that no request waits long behind a costlier one."""

import asyncio
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from typing import Any, ParamSpec, TypeVar

from chatshim.concurrency.deferral import Deferred, deferring
from chatshim.concurrency.interrupts import CpuBudget, Interrupted

LARGE_REQUEST = 256 * 1024
"""Above this cost, in bytes of plain text, the work on a request is done in a thread."""
MARK_COST = 50
"""A character that may open a JSON value or a special token costs as much as this much plain text."""
INLINE_SECONDS = 0.005
"""The CPU time that a job of unknown cost may take on the event loop."""
LEVEL_SECONDS = (0.03, 0.3, inf)
"""The CPU time that a job of unknown cost may have used at each level of the queue."""
OWN_COPY_BYTES = 1_000_000
"""Each parallel choice holds a copy of its request. Those of one request may always take this much."""
SHARED_COPY_BYTES = 24_000_000
"""The bytes that all requests together may hold in further copies."""
REST_SECONDS = 0.015
"""The pause after a job that took longer than this."""

_NOT_MARKS = bytes(set(range(256)) - set(b"<[{:"))

P = ParamSpec("P")
T = TypeVar("T")


class _RestingThread(ThreadPoolExecutor):
    """One thread, which pauses between long jobs.

    The event loop gives up the GIL at each system call, and a job can keep it for a whole call into C.
    Without a pause, a small request would wait for dozens of such calls.
    """

    def __init__(self) -> None:
        super().__init__(1)
        self._rest_until = 0.0

    def queue(self, job: Callable[[], T]) -> Future[T]:
        return self.submit(self._run, job)

    def _run(self, job: Callable[[], T]) -> T:
        if (rest := self._rest_until - time.monotonic()) > 0:
            time.sleep(rest)
        started = time.thread_time()
        try:
            return job()
        finally:
            if time.thread_time() - started > REST_SECONDS:
                self._rest_until = time.monotonic() + REST_SECONDS


class Scheduler:
    """The threads and queues of one worker.

    Jobs whose cost follows from a request's size queue only behind others of a similar size. Jobs of unknown
    cost, such as compilations, go through a multilevel feedback queue that runs one job at each level.
    """

    def __init__(self) -> None:
        self._by_size: dict[int, _RestingThread] = defaultdict(_RestingThread)
        self._levels = [(asyncio.Lock(), seconds) for seconds in LEVEL_SECONDS]
        self._level_threads = ThreadPoolExecutor(len(LEVEL_SECONDS))
        self._shared: dict[Hashable, asyncio.Task[Any]] = {}
        self._waiters: Counter[Hashable] = Counter()
        self.spare_copy_bytes = SHARED_COPY_BYTES

    def close(self) -> None:
        for threads in (self._level_threads, *self._by_size.values()):
            threads.shutdown(wait=False, cancel_futures=True)

    async def run_sized(self, size: int, job: Callable[[], T]) -> T:
        """Runs a job in the thread for its size. Sizes that share a thread differ by at most four times."""
        return await asyncio.wrap_future(self._by_size[(size.bit_length() + 1) // 2].queue(job))

    async def run_unknown(self, job: Callable[[], T], least_seconds: float = 0) -> T:
        """Runs a job that calls `checkpoint` and can be started again. Cancelling this stops the job.

        A job that outlasts its level moves down. If it has to wait there, it is stopped and later starts
        afresh, so that waiting jobs hold neither a thread nor memory. It skips the levels that are
        shorter than `least_seconds`.
        """
        running: asyncio.Future[T] | None = None
        for depth, (level, seconds) in enumerate(self._levels, 1):
            if seconds < least_seconds:
                continue
            async with level:
                if running is None:
                    budget = CpuBudget()
                    running = asyncio.wrap_future(self._level_threads.submit(budget.run, job))
                try:
                    while not running.done() and budget.used < seconds:
                        await asyncio.wait([running], timeout=min(seconds - budget.used + 0.002, 60))
                except asyncio.CancelledError:
                    await _stop(budget, running)
                    raise
                if not running.done() and self._levels[depth][0].locked():
                    await _stop(budget, running)
                if running.done():
                    with suppress(Interrupted):
                        return running.result()
                    running = None
        raise AssertionError("The last level has no time limit.")

    async def run_shared(self, key: Hashable, job: Callable[[], object], least_seconds: float) -> object:
        """Like `run_unknown`, but once for all who ask with the same key, and for as long as any waits."""
        if key not in self._shared:
            self._shared[key] = asyncio.create_task(self.run_unknown(job, least_seconds))
        self._waiters[key] += 1
        try:
            return await asyncio.shield(self._shared[key])
        finally:
            self._waiters[key] -= 1
            if not self._waiters[key]:
                del self._waiters[key]
                self._shared.pop(key).cancel()


async def _stop(budget: CpuBudget, running: "asyncio.Future[T]") -> None:
    """Stops a job, and waits until its thread is free."""
    budget.stop()
    running.add_done_callback(asyncio.Future.exception)  # Otherwise asyncio logs the interruption.
    await asyncio.wait([running])


class Work:
    """Runs the CPU-heavy steps of one request."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.size = 0
        """The request's bytes, with those of anything stored that it refers to."""
        self._marks = 0
        self._deferred_results: dict[Hashable, Any] = {}

    def weigh(self, body: bytes) -> None:
        """Notes the request's body. A random sample of it tells how dense it is, for very little work."""
        self.size = len(body)
        if self.size * MARK_COST > LARGE_REQUEST:
            step = random.randrange(32, 64)
            self._marks = step * len(body[random.randrange(step) :: step].translate(None, _NOT_MARKS))

    def __call__(self, job: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        """Runs a job whose cost grows with the request's size."""
        return self.run(partial(job, *args, **kwargs), max(self.size, MARK_COST * self._marks))

    async def run(self, job: Callable[[], T], cost: int) -> T:
        """Runs a job that costs as much as `cost` bytes of plain text do.

        A slow step that it defers, such as compiling a grammar, is run apart, and the job is run again.
        """
        while True:
            try:
                if cost <= LARGE_REQUEST:
                    return deferring(self._deferred_results, job)
                return await self.scheduler.run_sized(cost, partial(deferring, self._deferred_results, job))
            except Deferred as deferred:
                key, step, seconds = deferred.key, deferred.step, deferred.least_seconds
            self._deferred_results[key] = await self.scheduler.run_shared(key, step, seconds)

    async def run_unknown(self, job: Callable[[], T]) -> T:
        """Like the scheduler's method, for a job that is nearly always quick enough for the event loop."""
        with suppress(Interrupted):
            return CpuBudget(INLINE_SECONDS).run(job)
        return await self.scheduler.run_unknown(job)

    @contextmanager
    def copies(self, wanted: int, size: int) -> Iterator[int]:
        """Yields how many copies of `size` bytes the request may hold at once, which is at least one."""
        own = min(wanted, 1 + max(self.size, OWN_COPY_BYTES) // size)
        shared = min(wanted - own, self.scheduler.spare_copy_bytes // size)
        self.scheduler.spare_copy_bytes -= shared * size
        try:
            yield own + shared
        finally:
            self.scheduler.spare_copy_bytes += shared * size
