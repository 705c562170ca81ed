"""Checks one string against a pattern or a format, in bounded time and memory.

The validator's own regex engine holds the GIL, and writes out every repeat: `\\p{L}{100}` takes it 30 ms and
6 MB. So it gets only work that is certain to be small, and `BitMatcher` gets the rest.
"""

import threading
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jsonschema_rs

from chatshim.concurrency.interrupts import checkpoint
from chatshim.grammar.limits import Budget, SchemaError, TooLarge
from chatshim.grammar.matching.bit_matcher import BitMatcher, CharTest
from chatshim.grammar.readers.regex_dialects import standard

PATTERN_SECONDS = 0.5
"""The CPU time for all the patterns of one reply."""
TOO_SLOW = "the patterns take too long to check"
DFA_BYTES = 16_384
"""The most that the validator's engine may cache for one pattern while it matches."""
NATIVE_STEPS = 4_000_000
"""The most that it may be asked to do at once, as characters times a pattern's width: about 15 ms."""

_SMALL_AUTOMATON_BYTES = 64_000
_AUTOMATON_BYTES_PER_RANGE = 100
_LONGEST_PROPERTY_CLASS = 500

_clock = threading.local()
"""The `deadline` for this thread's patterns, and whether one was `late`."""


@lru_cache(maxsize=256)
def string_validator(keyword: str, argument: str) -> jsonschema_rs.Validator:
    """The validator for a format, or for a pattern that is known to be small."""
    options = jsonschema_rs.RegexOptions(dfa_size_limit=DFA_BYTES)
    return jsonschema_rs.Draft202012Validator(
        {keyword: argument}, validate_formats=True, pattern_options=options
    )


def _property_test(source: str) -> CharTest:
    checkpoint()
    if len(source) > _LONGEST_PROPERTY_CLASS:
        raise SchemaError(f"a class with \\p in it is longer than {_LONGEST_PROPERTY_CLASS} characters")
    try:
        return string_validator("pattern", source).is_valid
    except ValueError:
        raise SchemaError(f"{source[:80]!r} is not a class of characters that can be checked") from None


class Matcher:
    """A pattern that is known to be well formed. It keeps nothing compiled, so a cached one weighs little."""

    def __init__(self, source: str, budget: Budget) -> None:
        parsed = BitMatcher(source, budget, partial(self._charged_test, budget, set()))
        self.source, self.width, self.is_regular = parsed.source, parsed.width, parsed.is_regular
        self.automaton_bytes = parsed.width * parsed.most_ranges * _AUTOMATON_BYTES_PER_RANGE
        """An estimate of what the validator's engine would build for it."""

    @staticmethod
    def _charged_test(budget: Budget, seen: set[str], source: str) -> CharTest:
        if source not in seen:
            seen.add(source)
            budget.spend(100 * len(source))
        return _property_test(source)

    def search(self, text: str, tick: Callable[[], None]) -> bool:
        """Whether the text holds a match. `tick` may end the search, and TooLarge does."""
        is_small = self.automaton_bytes <= _SMALL_AUTOMATON_BYTES and self.width * len(text) <= NATIVE_STEPS
        if self.is_regular and is_small and len(self.source) <= _LONGEST_PROPERTY_CLASS:
            try:
                return string_validator("pattern", self.source).is_valid(text)
            except ValueError:
                pass  # It refuses a few spellings that ECMA-262 allows.
        return BitMatcher(self.source, Budget(), _property_test).search(text, tick)

    def search_reply(self, text: str) -> bool:
        """Like `search`, for use inside `in_time`."""
        try:
            _check_clock()
            return self.search(text, _check_clock)
        except TooLarge:
            _clock.late = True
            return False


def whole_text_matcher(pattern: str, budget: Budget) -> Matcher:
    return Matcher(rf"^(?:{standard(pattern)})$", budget)


def in_time(check: Callable[[], bool]) -> bool | None:
    """The result of a check that uses `search_reply`, or None if its patterns ran out of time."""
    _clock.deadline, _clock.late = time.thread_time() + PATTERN_SECONDS, False
    result = check()
    checkpoint()  # The validator takes any exception in a keyword for a mismatch.
    return None if _clock.late else result


def _check_clock() -> None:
    checkpoint()
    if _clock.late or time.thread_time() > _clock.deadline:
        raise TooLarge


def string_passes(matcher: Matcher, text: str, budget: Budget) -> bool:
    """Whether a string that the schema itself holds has a match. The time is charged to the budget."""
    charged = time.thread_time()

    def charge() -> None:
        nonlocal charged
        before, charged = charged, time.thread_time()
        budget.spend(2 + int((charged - before) * 1e6))

    try:
        passes = matcher.search(text, charge)
    except TooLarge:
        raise SchemaError(f"#: the pattern {matcher.source[:80]!r} is too costly to check") from None
    charge()
    return passes


class PatternKeyword:
    """The `pattern` keyword, in place of the validator's own."""

    def __init__(
        self,
        matcher: Callable[[str], Matcher],
        parent_schema: dict[str, Any],
        value: Any,
        path: list[str | int],
    ) -> None:
        self._matcher = matcher(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matcher.search_reply(instance):
            raise ValueError(f'"{instance}" does not match "{self._matcher.source}"')
