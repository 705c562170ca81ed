"""The threads for heavy jobs, and the garbage collector's schedule round them."""

import gc
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Requests leave few cycles, and under load the default has the collector run for nearly each one.
USUAL = (5000, 10, 10)
DURING_JOBS = (5000, 10, 200)


class Threads(ThreadPoolExecutor):
    """A full collection halts every stream, for long if a job holds millions of objects. So it waits."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: set[object] = set()
        gc.set_threshold(*USUAL)

    def submit(self, job: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(job, *args, **kwargs)
        self._jobs.add(future)
        gc.set_threshold(*DURING_JOBS)
        future.add_done_callback(self._ended)
        return future

    def _ended(self, future: object) -> None:
        self._jobs.remove(future)
        if not self._jobs:
            gc.set_threshold(*USUAL)
