"""Checks one string against a pattern or a format, in bounded time and memory.

The validator's own regex engine holds the GIL, and writes out every repeat: `\\p{L}{100}` takes it 30 ms and
6 MB. So it gets only work that is certain to be small, and `BitMatcher` gets the rest.
"""

import threading
import time
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import jsonschema_rs

from chatshim.concurrency.interrupts import checkpoint
from chatshim.grammar.limits import Budget, SchemaError, TooLarge
from chatshim.grammar.matching.bit_matcher import BitMatcher, CharTest
from chatshim.grammar.readers.regex_dialects import standard

PATTERN_SECONDS = 0.5
"""The CPU time allowed for all the patterns of one reply."""
TOO_SLOW = "the patterns take too long to check"
DFA_BYTES = 16_384
"""The most that the validator's engine may cache for one pattern while it matches."""
NATIVE_STEPS = 4_000_000
"""The most work for one call of that engine, as characters times a pattern's width: about 15 ms."""

_SMALL_AUTOMATON_BYTES = 64_000
_AUTOMATON_BYTES_PER_RANGE = 100
_LONGEST_PROPERTY_CLASS = 500

_clock = threading.local()
"""Holds the `deadline` for this thread's patterns, and whether one of them was `late`."""


@lru_cache(maxsize=256)
def string_validator(keyword: str, argument: str) -> jsonschema_rs.Validator:
    """Returns the validator for a format, or for a pattern that is known to be small."""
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
        @cache
        def charged_test(char_class: str) -> CharTest:
            budget.spend(100 * len(char_class))
            return _property_test(char_class)

        parsed = BitMatcher(source, budget, charged_test)
        self.source, self.width, self.is_regular = parsed.source, parsed.width, parsed.is_regular
        self.automaton_bytes = parsed.width * parsed.most_ranges * _AUTOMATON_BYTES_PER_RANGE
        """An estimate of what the validator's engine would build for it."""

    def search(self, text: str, tick: Callable[[], None]) -> bool:
        """Returns whether the text contains a match. It may raise TooLarge, or whatever `tick` raises."""
        is_small = self.automaton_bytes <= _SMALL_AUTOMATON_BYTES and self.width * len(text) <= NATIVE_STEPS
        if self.is_regular and is_small and len(self.source) <= _LONGEST_PROPERTY_CLASS:
            try:
                return string_validator("pattern", self.source).is_valid(text)
            except ValueError:
                pass  # It refuses some syntax that ECMA-262 allows.
        return BitMatcher(self.source, Budget(), _property_test).search(text, tick)

    def search_reply(self, text: str) -> bool:
        """Searches under the deadline that `in_time` has set. A search that runs out of time fails."""
        try:
            _check_clock()
            return self.search(text, _check_clock)
        except TooLarge:
            _clock.late = True
            return False


def whole_text_matcher(pattern: str, budget: Budget) -> Matcher:
    return Matcher(rf"^(?:{standard(pattern)})$", budget)


def in_time(check: Callable[[], bool]) -> bool | None:
    """Runs a check that uses `search_reply`. Returns its result, or None if it ran out of time."""
    _clock.deadline, _clock.late = time.thread_time() + PATTERN_SECONDS, False
    result = check()
    checkpoint()  # The validator takes any exception in a keyword for a mismatch.
    return None if _clock.late else result


def _check_clock() -> None:
    checkpoint()
    if _clock.late or time.thread_time() > _clock.deadline:
        raise TooLarge


def string_passes(matcher: Matcher, text: str, budget: Budget) -> bool:
    """Returns whether a string from the schema itself has a match, and charges the time to the budget."""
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
    """Replaces jsonschema-rs's own `pattern` keyword with one whose time is bounded."""

    def __init__(self, matcher: Callable[[str], Matcher], _parent: object, value: Any, _path: object) -> None:
        self._matcher = matcher(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matcher.search_reply(instance):
            raise ValueError(f'"{instance}" does not match "{self._matcher.source}"')
