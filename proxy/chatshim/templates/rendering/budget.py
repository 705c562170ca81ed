"""Limits the CPU time of one render, and the size of the values that it builds."""

import re
from collections.abc import Callable, Iterable, Sized
from functools import cached_property
from time import monotonic, thread_time
from typing import Any

from chatshim.json_values import walk_json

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
    """Raised when a render passes a limit. The message completes the sentence "The template ..."."""


class RenderBudget:
    """The limits of one render. They grow with the inputs, which are measured only if it is slow or large."""

    def __init__(self, inputs: dict[str, Any]) -> None:
        self._inputs = inputs
        self._started: float | None = None
        self.next_check = monotonic() + _CHECK_INTERVAL

    @cached_property
    def _input_size(self) -> int:
        """The approximate length of the inputs when written out."""
        values = walk_json(self._inputs)
        keys = [key for value in values if isinstance(value, dict) for key in value]
        return _text_length(values + keys) + _SIZE_PER_VALUE * len(values)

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

    def check_loop(self, output: Iterable[str] = ()) -> None:
        """Checks both limits from inside a loop that has buffered this output so far."""
        self.check_size(sum(map(len, output)))
        self.check_time()

    def join(self, pieces: Iterable[str]) -> str:
        """Joins a template's output, and stops as soon as that grows too large."""
        kept, size = [], 0
        for piece in pieces:
            kept.append(piece)
            size += len(piece)
            if size > BASE_SIZE:
                self.check_size(size)
        return "".join(kept)


_NUMBER = re.compile(r"\d{1,18}")
_FIELD = re.compile(r"%[-#+ \d.*]+|:[^}]{1,40}\}")
# Arithmetic on long numbers is far slower than copying text, and cannot be interrupted.
_SIZE_PER_BIT = 16


def operator_size(operator: str, left: Any, right: Any) -> int:
    """Estimates the size of the result of `*`, `**` or `%`."""
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
        return bits * _SIZE_PER_BIT
    if operator == "*":
        repeated, times = (right, left) if isinstance(left, int) else (left, right)
        return len(str(repeated)) * _extent(times)
    return _formatted(left, *(right if isinstance(right, tuple) else ())) if isinstance(left, str) else 0


def _text_length(values: list[Any]) -> int:
    return sum(len(value) for value in values if isinstance(value, str))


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
    text = _text_length(items) if isinstance(items, list) else 0
    return text + _extent(items) * _extent(separator)


def _formatted(text: Any, *rest: Any) -> int:
    fields = " ".join(_FIELD.findall(str(text)))
    widths = [int(width) for width in _NUMBER.findall(fields)]
    if "*" in fields or "{" in fields:
        widths += [abs(argument) for argument in rest if isinstance(argument, int)]
    return sum(widths)


SIZE_ESTIMATES: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "batch", "slice"), _padded),
    **dict.fromkeys(("indent", "expandtabs"), _indented),
    "replace": _replaced,
    "join": _joined,
    "format": _formatted,
}
"""Filters and string methods whose result can dwarf their operands, each with an estimate of its size."""
