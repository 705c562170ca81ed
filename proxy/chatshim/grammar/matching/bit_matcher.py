"""A regex engine that builds no automaton and can be stopped at any step.

A set of positions in the text is one integer, with a bit for each position. Each part of a pattern maps the
positions at which it may start to those at which it may end, so repeat counts and large classes cost no
memory, and nothing backtracks. Atomic groups and possessive repeats are read as ordinary ones.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.nodes import Ranges
from chatshim.grammar.limits import Budget, TooLarge
from chatshim.grammar.readers import regex

_MAX_STATE_BYTES = 10_000_000
_WORK_BETWEEN_TICKS = 200
_RANGES_PER_PROPERTY = 650
"""The number of ranges that a Unicode property is assumed to have, which is that of `\\p{L}`."""
_NAMES_PROPERTY = re.compile(r"(?<!\\)(?:\\\\)*\\[pP]")

CharTest: TypeAlias = Callable[[str], bool]
_Captures: TypeAlias = frozenset[tuple[int, int, int]]
"""The number, start and end of each group that has matched and that a backreference names."""
_States: TypeAlias = dict[_Captures, int]
"""The positions reached, for each set of captures. No entry is 0."""


class _Haystack:
    """The text being searched, with the positions of each class of characters in it."""

    def __init__(self, text: str, tick: Callable[[], None]) -> None:
        self.text = text
        self.everywhere = (2 << len(text)) - 1
        self._tick = tick
        self._work = 0
        self._masks: dict[CharTest | str, int] = {}

    @cached_property
    def _alphabet(self) -> set[str]:
        return set(self.text)

    def before(self, wanted: CharTest | str) -> int:
        """Returns the positions that are followed by this character, or by one that passes this test."""
        if wanted not in self._masks:
            self.spend(len(self._alphabet) + 20)
            self.hold(len(self._masks))
            test = wanted.__eq__ if isinstance(wanted, str) else wanted
            digits = {ord(character): "01"[test(character)] for character in self._alphabet}
            self._masks[wanted] = int("0" + self.text.translate(digits)[::-1], 2)
        return self._masks[wanted]

    def spend(self, operations: int) -> None:
        self._work += operations * (1 + len(self.text) // 4096)
        if self._work > _WORK_BETWEEN_TICKS:
            self._work = 0
            self._tick()

    def hold(self, masks: int) -> None:
        if masks * (300 + len(self.text) // 8) > _MAX_STATE_BYTES:
            raise TooLarge

    def merged(self, entries: Iterable[tuple[_Captures, int]]) -> _States:
        states: _States = {}
        for captures, positions in entries:
            self.spend(1)
            if positions:
                states[captures] = states.get(captures, 0) | positions
                self.hold(len(states))
        return states


_Step: TypeAlias = Callable[[_Haystack, _States], _States]


class _Part(NamedTuple):
    step: _Step
    width: int = 1
    chars: CharTest | None = None
    """The test for the part, if it is a single character."""


class BitMatcher(regex.PatternScanner):
    """A parsed pattern. A malformed one raises SchemaError."""

    def __init__(self, source: str, budget: Budget, property_test: Callable[[str], CharTest]) -> None:
        """`property_test` makes the test for a class that names a Unicode property, from its source."""
        super().__init__(source, budget)
        self._property_test = property_test
        self._groups = 0
        self._names: dict[str, int] = {}
        self._referenced: set[str] = set()
        self.is_regular = True
        """False if it has lookarounds, word boundaries, backreferences or the like."""
        self.most_ranges = 1
        """The number of ranges in its largest class."""
        whole = self._alternatives(0)
        if self.at < len(self.source):
            self.fail("unmatched )")
        self._step = whole.step
        self.width = whole.width
        """How many characters and classes it has once every repeat is written out."""
        self._names |= {str(number): number for number in range(1, self._groups + 1)}
        if not self._referenced <= self._names.keys():
            self.fail("a reference to a group that does not exist")
        self._captured = {self._names[name] for name in self._referenced}

    def search(self, text: str, tick: Callable[[], None]) -> bool:
        """Returns whether the text contains a match. `tick` is called often, and may raise to end this.

        Raises TooLarge if the search needs too much memory.
        """
        subject = _Haystack(text, tick)
        return bool(self._step(subject, {frozenset(): subject.everywhere}))

    def category(self, name: str) -> Ranges:
        """Returns a placeholder, since Unicode properties are left to `property_test`."""
        return ((0, 0),)

    def _alternatives(self, depth: int) -> _Part:
        self.check_depth(depth)
        options = [self._sequence(depth)]
        while self.skip("|"):
            options.append(self._sequence(depth))
        return _combined(_either, options)

    def _sequence(self, depth: int) -> _Part:
        parts = []
        while self.at < len(self.source) and self.source[self.at] not in "|)":
            self.budget.spend(2)
            parts.append(self._quantified(self._atom(depth)))
        return _combined(_in_turn, parts)

    def _quantified(self, part: _Part) -> _Part:
        if not (found := self.take(regex.QUANTIFIER)):
            return part
        low, high = self.counts(found[1], found[2], found[3], found[4])
        self.is_regular &= found[5] != "+"
        return _Part(partial(_repeated, part, low, high), part.width * max(low, high or 1))

    def _atom(self, depth: int) -> _Part:
        if "i" not in self.flags and (found := self.take(regex.PLAIN)):
            return _Part(partial(_characters, found[0]), len(found[0]))
        if found := self.take(regex.ANCHOR):
            return _Part(partial(_assertion, partial(_starts if found[1] else _ends, "m" in self.flags)))
        if found := self.take(regex.BOUNDARY):
            self.is_regular = False
            return _Part(partial(_assertion, partial(_boundaries, found[0] == r"\b")))
        if found := self.take(regex.BACKREFERENCE):
            self.is_regular = False
            self._referenced.add(name := found[0].removeprefix(r"\k<").strip("\\>"))
            return _Part(partial(self._backreference, name, "i" in self.flags))
        if found := self.take(regex.OPENING):
            return self._group(found, depth)
        if self.take(regex.QUANTIFIER):
            self.fail("nothing to repeat")
        test = self._class()
        return _Part(partial(_characters, [test]), chars=test)

    def _class(self) -> CharTest:
        start = self.at
        ranges = charset.members(regex.DOT) if self.skip(".") else self.characters()
        source = self.source[start : self.at]
        if _NAMES_PROPERTY.search(source):
            self.most_ranges = max(self.most_ranges, len(ranges) + _RANGES_PER_PROPERTY)
            return self._property_test("(?i)" * ("i" in self.flags) + source)
        self.most_ranges = max(self.most_ranges, len(ranges))
        return partial(_is_in, ranges)

    def _group(self, opening: re.Match[str], depth: int) -> _Part:
        kind, outer_flags = opening[1], self.enter_group(opening)
        if opening[4] == ")":
            return _combined(_in_turn, [])
        is_capturing = opening[0] == "(" or (not kind and opening[0].endswith(">"))
        self._groups += is_capturing
        number = self._groups
        if is_capturing and opening[0] != "(":
            self._names[opening[0][3:-1]] = number
        inner = self._alternatives(depth + 1)
        self.expect(")")
        self.flags = outer_flags
        self.is_regular &= not kind
        if is_capturing:
            return _Part(partial(self._capture, number, inner.step), inner.width)
        if kind in (None, ">"):
            return inner
        look = _look_behind if kind.startswith("<") else _look_ahead
        return _Part(partial(look, inner.step, kind.endswith("=")), inner.width)

    def _capture(self, number: int, step: _Step, text: _Haystack, states: _States) -> _States:
        if number not in self._captured:
            return step(text, states)
        return text.merged(
            (frozenset({*(kept for kept in inner if kept[0] != number), (number, start, end)}), 1 << end)
            for captures, start in _each(states)
            for inner, end in _each(step(text, {captures: 1 << start}))
        )

    def _backreference(self, name: str, ignores_case: bool, text: _Haystack, states: _States) -> _States:
        def after(captures: _Captures, start: int) -> int:
            spans = (span for number, *span in captures if number == self._names[name])
            wanted = text.text[slice(*next(spans, (0, 0)))]
            found = text.text[start : start + len(wanted)]
            is_same = found == wanted or (ignores_case and found.lower() == wanted.lower())
            return is_same << start + len(found)

        return text.merged((captures, after(captures, start)) for captures, start in _each(states))


def _combined(combine: Callable[[list[_Step], _Haystack, _States], _States], parts: list[_Part]) -> _Part:
    if len(parts) == 1:
        return parts[0]
    return _Part(partial(combine, [part.step for part in parts]), 1 + sum(part.width for part in parts))


def _each(states: _States) -> Iterator[tuple[_Captures, int]]:
    for captures, positions in states.items():
        while positions:
            last = positions.bit_length() - 1
            positions ^= 1 << last
            yield captures, last


def _is_in(ranges: Ranges, character: str) -> bool:
    after = bisect_right(ranges, (ord(character), charset.LAST))
    return after > 0 and ord(character) <= ranges[after - 1][1]


_IS_WORD = partial(_is_in, regex.CLASSES["w"])


def _characters(wanted: Iterable[CharTest | str], text: _Haystack, states: _States) -> _States:
    for one in wanted:
        if not states:
            break
        mask = text.before(one)
        states = text.merged((captures, (positions & mask) << 1) for captures, positions in states.items())
    return states


def _in_turn(steps: list[_Step], text: _Haystack, states: _States) -> _States:
    for step in steps:
        states = states and step(text, states)
    return states


def _either(steps: list[_Step], text: _Haystack, states: _States) -> _States:
    return text.merged(entry for step in steps for entry in step(text, states).items())


def _repeated(part: _Part, low: int, high: int | None, text: _Haystack, states: _States) -> _States:
    for _ in range(low):
        before, states = states, part.step(text, states)
        if states == before:
            break
    if part.chars and (high is None or high - low >= len(text.text)):
        # Adding a position to a run of ones carries it to the run's end, and flips every bit on the way.
        run = text.before(part.chars)
        return text.merged((captures, ((at & run) + run) ^ run | at) for captures, at in states.items())
    fresh, rounds = states, low
    while fresh and rounds != high:
        reached = part.step(text, fresh).items()
        fresh = text.merged((captures, at & ~states.get(captures, 0)) for captures, at in reached)
        states = text.merged([*states.items(), *fresh.items()])
        rounds += 1
    return states


def _assertion(holds: Callable[[_Haystack], int], text: _Haystack, states: _States) -> _States:
    mask = holds(text)
    return text.merged((captures, positions & mask) for captures, positions in states.items())


def _starts(of_lines: bool, text: _Haystack) -> int:
    return 1 | (text.before("\n") << 1 if of_lines else 0)


def _ends(of_lines: bool, text: _Haystack) -> int:
    return 1 << len(text.text) | (text.before("\n") if of_lines else 0)


def _boundaries(is_wanted: bool, text: _Haystack) -> int:
    word = text.before(_IS_WORD)
    return word ^ word << 1 ^ (0 if is_wanted else text.everywhere)


def _look_ahead(step: _Step, is_wanted: bool, text: _Haystack, states: _States) -> _States:
    def passing() -> Iterator[tuple[_Captures, int]]:
        for captures, start in _each(states):
            reached = step(text, {captures: 1 << start})
            if bool(reached) == is_wanted:
                yield from ((inner, 1 << start) for inner in reached or [captures])

    return text.merged(passing())


def _look_behind(step: _Step, is_wanted: bool, text: _Haystack, states: _States) -> _States:
    def passing() -> Iterator[tuple[_Captures, int]]:
        for captures, positions in states.items():
            for inner, ends in step(text, {captures: text.everywhere}).items():
                yield inner, positions & ends if is_wanted else 0
                positions &= -1 if is_wanted else ~ends
            yield captures, 0 if is_wanted else positions

    return text.merged(passing())
