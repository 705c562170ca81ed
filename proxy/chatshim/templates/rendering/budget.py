"""What one render may spend. The input is measured only once a render has proved slow or large."""

import re
from collections.abc import Callable, Sized
from functools import cached_property
from time import monotonic, thread_time
from typing import Any

BASE_SECONDS = 0.5
SECONDS_PER_CHARACTER = 2e-6
# Several published templates compare every turn with every other.
SECONDS_PER_PAIR = 5e-7
MOST_PAIRED_TURNS = 4000
BASE_SIZE = 1_000_000
SIZE_PER_CHARACTER = 16
_SIZE_PER_VALUE = 8

# Reading the CPU clock is a system call, so loops watch the wall clock and read it only this often.
_CHECK_INTERVAL = 0.01


class OverBudget(Exception):
    """The message completes the sentence "The template ..."."""


class Budget:
    def __init__(self, inputs: dict[str, Any]) -> None:
        self._inputs = inputs
        self._started: float | None = None
        self.next_check = monotonic() + _CHECK_INTERVAL

    @cached_property
    def _input_size(self) -> int:
        """About the length of the inputs written out, which would take longer than the render."""
        size = 0
        pending: list[Any] = [self._inputs]
        for value in pending:
            if isinstance(value, str):
                size += len(value)
            elif isinstance(value, dict):
                size += sum(map(len, filter(str.__instancecheck__, value)))
                pending += value.values()
            elif isinstance(value, (list, tuple)):
                pending += value
        return size + _SIZE_PER_VALUE * len(pending)

    def check_time(self) -> None:
        if self._started is None:
            self._started = thread_time()
        spent = thread_time() - self._started
        if spent > BASE_SECONDS:
            pairs = min(len(self._inputs["messages"]), MOST_PAIRED_TURNS) ** 2
            allowed = BASE_SECONDS + SECONDS_PER_CHARACTER * self._input_size + SECONDS_PER_PAIR * pairs
            if spent > allowed:
                raise OverBudget(f"did not finish within {allowed:.1f} s of CPU time")
        self.next_check = monotonic() + _CHECK_INTERVAL

    def check_size(self, size: int) -> None:
        if size > BASE_SIZE and size > (allowed := BASE_SIZE + SIZE_PER_CHARACTER * self._input_size):
            raise OverBudget(f"built a value of more than {allowed:,} characters or items")

    def checked(self, value: Any) -> Any:
        if type(value) in _SEQUENCES and len(value) > BASE_SIZE:
            self.check_size(len(value))
        return value


_SEQUENCES = frozenset({str, list, tuple})
_NUMBER = re.compile(r"\d{1,18}")
_FIELD = re.compile(r"%[-#+ \d.*]+|:[^}]{1,40}\}")
# Arithmetic on long numbers is far slower than copying text, and cannot be interrupted.
_SIZE_PER_BIT = 16


def operator_size(operator: str, left: Any, right: Any) -> int:
    """About how large the result of `*`, `**` or `%` would be."""
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
        return bits * _SIZE_PER_BIT
    if operator == "*":
        repeated, times = (right, left) if isinstance(left, int) else (left, right)
        return len(str(repeated)) * _extent(times)
    return _formatted(left, *(right if isinstance(right, tuple) else ())) if isinstance(left, str) else 0


def _extent(value: Any) -> int:
    return value if isinstance(value, int) else len(value) if isinstance(value, Sized) else 1


def _padded(_: Any, width: Any = 0, *rest: Any) -> int:
    return _extent(width)


def _indented(text: Any, width: Any = 0, *rest: Any) -> int:
    return (str(text).count("\n") + str(text).count("\t") + 1) * _extent(width)


def _replaced(text: Any, old: Any = "", new: Any = "", *rest: Any) -> int:
    return str(text).count(str(old)) * len(str(new))


def _joined(one: Any, other: Any = "", *rest: Any) -> int:
    items, separator = (one, other) if isinstance(other, str) else (other, one)
    text = sum(map(_extent, filter(str.__instancecheck__, items))) if isinstance(items, list) else 0
    return text + _extent(items) * _extent(separator)


def _formatted(text: Any, *rest: Any) -> int:
    fields = " ".join(_FIELD.findall(str(text)))
    widths = [int(width) for width in _NUMBER.findall(fields)]
    if "*" in fields or "{" in fields:
        widths += [abs(argument) for argument in rest if isinstance(argument, int)]
    return sum(widths)


GROWTH: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "batch", "slice"), _padded),
    **dict.fromkeys(("indent", "expandtabs"), _indented),
    "replace": _replaced,
    "join": _joined,
    "format": _formatted,
}
"""Filters and string methods whose result can dwarf their operands, each with an estimate of its size."""
