"""Checks one string against a pattern or a format, in bounded time."""

import re
import threading
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from chatshim.grammar.limits import Budget, SchemaError

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_BACKTRACKED_CHARACTERS = 1 << 26
_SHORT = 8
_LEADING_FLAGS = re.compile(r"(?:\(\?[imsu]+\))?")

clock = threading.local()
"""The `deadline` for this thread's timed patterns, and whether one was `late`."""

# What JavaScript without its `u` flag, or Python, reads and jsonschema-rs does not.
_RESPELLINGS = {r"\A": "^", r"\Z": "$", r"\z": "$", "(?P<": "(?<", "{,": "{0,", "{": r"\{", "}": r"\}"}
_PATTERN_TOKEN = re.compile(r"\\[pPu]\{\w+\}|\\.|\[(?:\\.|[^\]\\])*+\]|\(\?P<|\{\d+,?\d*\}|\{,\d+\}|[{}]")
_DASH_BESIDE_CLASS = re.compile(r"(\\[dwsDWS])-|-(\\[dwsDWS])|\\.")


def _portable(pattern: str) -> str:
    def dash(found: re.Match[str]) -> str:
        return f"{found[1] or ''}\\-{found[2] or ''}" if found[1] or found[2] else found[0]

    def token(found: re.Match[str]) -> str:
        text = found[0]
        if text.startswith("["):
            return _DASH_BESIDE_CLASS.sub(dash, text)
        return "{0" + text[1:] if text.startswith("{,") else _RESPELLINGS.get(text, text)

    return _PATTERN_TOKEN.sub(token, pattern)


@lru_cache(maxsize=256)
def string_validator(keyword: str, argument: str, length_bits: int = _SHORT) -> "Validator":
    """A step back can read the whole text again, so a longer text is allowed fewer of them."""
    import jsonschema_rs

    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=max(1, _BACKTRACKED_CHARACTERS >> length_bits))
    build = partial(jsonschema_rs.Draft202012Validator, validate_formats=True, pattern_options=options)
    try:
        return build({keyword: argument})
    except ValueError:
        try:
            return build({keyword: _portable(argument)})
        except ValueError:
            raise SchemaError(f"{argument[:80]!r} is not a regular expression that can be checked") from None


def _bits(text: str) -> int:
    return max(len(text).bit_length(), _SHORT)


def matches_whole(pattern: str) -> Callable[[str], bool] | None:
    """A test of a whole text, or None if the validator cannot read the pattern."""
    anchored = _LEADING_FLAGS.sub(r"\g<0>^(?:", pattern, count=1) + ")$"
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
            clock.late |= (
                type(error.kind).__name__ != "Pattern"
            )  # the engine gave up, which a `not` must not take for a miss
            raise ValueError(error.message)
