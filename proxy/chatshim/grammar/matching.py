"""Checks one string against a pattern or a format, in bounded time."""

import threading
import time
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from chatshim.grammar.dialects import standard
from chatshim.grammar.limits import Budget, SchemaError

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_BACKTRACKED_CHARACTERS = 1 << 26
_SHORT = 8

clock = threading.local()
"""The `deadline` for this thread's timed patterns, and whether one was `late`."""


@lru_cache(maxsize=256)
def string_validator(keyword: str, argument: str, length_bits: int = _SHORT) -> "Validator":
    """A step back can read the whole text again, so a longer text is allowed fewer of them."""
    import jsonschema_rs

    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=max(1, _BACKTRACKED_CHARACTERS >> length_bits))
    try:
        return jsonschema_rs.Draft202012Validator(
            {keyword: argument}, validate_formats=True, pattern_options=options
        )
    except ValueError:
        raise SchemaError(f"{argument[:80]!r} is not a regular expression that can be checked") from None


def _bits(text: str) -> int:
    return max(len(text).bit_length(), _SHORT)


def matches_whole(pattern: str) -> Callable[[str], bool] | None:
    """A test of a whole text, or None if the validator cannot read the pattern."""
    anchored = f"^(?:{standard(pattern)})$"
    try:
        string_validator("pattern", anchored, _SHORT)
    except SchemaError:
        return None
    return lambda text: string_validator("pattern", anchored, _bits(text)).is_valid(text)


def string_passes(keyword: str, argument: str, text: str, budget: Budget) -> bool:
    """Whether a string that the schema itself holds meets a `pattern` or `format`."""
    start = time.thread_time()
    passes = string_validator(keyword, argument, _bits(text)).is_valid(text)
    budget.spend(2 + int((time.thread_time() - start) * 1e6))
    return passes


class TimedPattern:
    """The `pattern` keyword, for schemas whose patterns may backtrack."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self.pattern = value
        string_validator("pattern", value, _SHORT)

    def validate(self, instance: Any) -> None:
        if not isinstance(instance, str):
            return
        clock.late |= time.thread_time() > clock.deadline
        if clock.late:
            raise ValueError("out of time")
        for error in string_validator("pattern", self.pattern, _bits(instance)).iter_errors(instance):
            # Any other kind means that the engine gave up, which a `not` must not take for a miss.
            clock.late |= type(error.kind).__name__ != "Pattern"
            raise ValueError(error.message)
