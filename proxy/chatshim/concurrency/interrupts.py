"""Lets long computations be timed and stopped. They call `checkpoint`, and are run under a `CpuBudget`."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from math import inf
from typing import TypeVar

T = TypeVar("T")


class Interrupted(BaseException):
    """A computation was stopped from outside. Like a cancellation, it says nothing about the input."""


class CpuBudget:
    """Runs one computation, and interrupts it after `seconds` of CPU time or a call of `stop`."""

    def __init__(self, seconds: float = inf) -> None:
        self._seconds = seconds
        self._started = 0.0
        self.used = 0.0
        """CPU seconds, as of the last checkpoint."""

    def run(self, job: Callable[[], T]) -> T:
        self._started = time.thread_time()
        token = _current.set(self)
        try:
            return job()
        finally:
            _current.reset(token)

    def stop(self) -> None:
        """Interrupts the computation at its next checkpoint. Any thread may call this."""
        self._seconds = -inf

    def check(self) -> None:
        self.used = time.thread_time() - self._started
        if self.used > self._seconds:
            raise Interrupted


_current: ContextVar[CpuBudget | None] = ContextVar("cpu_budget", default=None)


def checkpoint() -> None:
    """Raises Interrupted if the running computation is to stop. Every later call raises it too."""
    if budget := _current.get():
        budget.check()
