"""Lets a quick job hand a slow step, such as compiling a grammar, back to the caller that runs the job.

The caller runs that step in a thread, and then runs the job again with the step's result at hand.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("deferred_results", default=None)


class Deferred(BaseException):
    """A job needs the result of a slow step. This is no error, so no handler of errors may catch it."""

    def __init__(self, key: Hashable, step: Callable[[], Any], least_seconds: float) -> None:
        self.key = key
        self.step = step
        self.least_seconds = least_seconds


def deferring(results: dict[Hashable, Any], job: Callable[[], T]) -> T:
    """Runs a job, in which a slow step whose key is not in `results` raises Deferred."""
    token = _results.set(results)
    try:
        return job()
    finally:
        _results.reset(token)


def run_or_defer(key: Hashable, step: Callable[[], T], least_seconds: float) -> T:
    """Returns the result of a slow step, which is run here only outside `deferring`."""
    if (results := _results.get()) is None:
        return step()
    if key not in results:
        raise Deferred(key, step, least_seconds)
    result: T = results[key]
    return result
