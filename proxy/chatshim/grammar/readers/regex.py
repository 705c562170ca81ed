"""Reads a regular expression into the intermediate representation."""

import re
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.automaton import intersection
from chatshim.grammar.ir.graph import Graph
from chatshim.grammar.ir.nodes import (
    ANY_TEXT,
    EMPTY,
    NOTHING,
    Chars,
    Literal,
    Node,
    Ranges,
    Span,
    choice,
    one_of,
    repeat,
    sequence,
)
from chatshim.grammar.limits import Budget
from chatshim.grammar.readers.regex_dialects import standard
from chatshim.grammar.readers.scanner import RANGE_DASH, SourceScanner

_ByAnchors: TypeAlias = dict[tuple[bool, bool], Node]
"""What a part of a pattern matches, keyed by whether it is anchored at the text's start and at its end."""

_FREE, _AT_START, _AT_END = (False, False), (True, False), (False, True)

_SPACES = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
CLASSES: dict[str, Ranges] = {
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": charset.union([*one_of(_SPACES).ranges, (0x2000, 0x200A)]),
}
DOT = Chars(one_of("\n\r\u2028\u2029").ranges, negated=True)
_CONTROLS = {"n": 10, "r": 13, "t": 9, "f": 12, "v": 11, "0": 0, "b": 8, "a": 7}
_LONG_NAMES = {"Letter": "L", "Mark": "M", "Number": "N", "Punctuation": "P", "Symbol": "S", "Separator": "Z"}

PLAIN = re.compile(r"[^\\^$.|?*+()\[{]+(?![?*+{])")
QUANTIFIER = re.compile(r"(?:([?*+])|\{([0-9]{1,20})(,?)([0-9]{0,20})\})([?+]?)")
OPENING = re.compile(r"\((?:\?(?:(<?[=!]|>)|<\w+>|([imsu]*)(?:-([imsu]+))?([:)])))?")
ANCHOR = re.compile(r"(\^)|\$")
BOUNDARY = re.compile(r"\\[bB]")
BACKREFERENCE = re.compile(r"\\[1-9][0-9]*|\\k<\w+>")
_PROPERTY = re.compile(r"([pP])(?:\{(?:gc=|General_Category=)?([^}]{1,60})\}|([A-Z]))")
_SURROGATES = re.compile(r"u(D[89AB][0-9A-F]{2})\\u(D[C-F][0-9A-F]{2})", re.IGNORECASE)
_HEX = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|[ux]\{([0-9a-fA-F]{1,6})\}|U([0-9a-fA-F]{8})")
_CONTROL_LETTER = re.compile(r"c([A-Za-z])")


class Pattern(NamedTuple):
    """A parsed regex. A text must match `node` and each positive lookahead, and no negative one."""

    node: Node
    lookaheads: tuple[tuple[Node, bool], ...] = ()
    exact: bool = True
    """False if some part could not be expressed, so that more texts match than should."""

    @property
    def wanted(self) -> list[Node]:
        return [self.node, *(node for node, is_positive in self.lookaheads if is_positive)]

    @property
    def unwanted(self) -> list[Node]:
        return [node for node, is_positive in self.lookaheads if not is_positive]


def read_regex(source: str, budget: Budget) -> tuple[Node, bool]:
    """Returns the grammar of the texts that match as a whole, and whether it allows only those."""
    pattern = read_pattern(source, budget, whole=True)
    relaxed: list[str] = []
    node = intersection(
        pattern.wanted, pattern.unwanted, Span(), budget, lambda *words: relaxed.extend(words)
    )
    return node, pattern.exact and not relaxed


def read_pattern(source: str, budget: Budget, *, whole: bool = False) -> Pattern:
    """Reads a pattern as the texts that contain a match or, with `whole`, that match as a whole."""
    reader = _RegexReader(source, budget)
    part = reader.alternatives(0, at_start=whole)
    if reader.at < len(reader.source):
        reader.fail("unmatched )")
    margin = EMPTY if whole else ANY_TEXT
    return Pattern(_padded(part, margin, margin), tuple(reader.lookaheads), reader.exact)


def _padded(part: _ByAnchors, before: Node, after: Node) -> Node:
    return choice(
        *(
            sequence(EMPTY if start else before, n, EMPTY if end else after)
            for (start, end), n in part.items()
        )
    )


class PatternScanner(SourceScanner):
    """Reads a pattern's flags and character classes, for both the grammar's reader and the matcher's."""

    def __init__(self, source: str, budget: Budget) -> None:
        super().__init__(source, budget)
        self.source = standard(source)
        self.flags: set[str] = set()
        self.exact = True

    def where(self) -> str:
        return f"at position {self.at} of the pattern {self.source[:80]!r}"

    def enter_group(self, opening: re.Match[str]) -> set[str]:
        """Applies the flags of a group's opening, and returns those that held before it."""
        if opening[0] == "(" and self.skip("?"):
            self.fail("an unknown kind of group, or a flag other than i, m, s and u")
        outer, self.flags = self.flags, (self.flags | set(opening[2] or "")) - set(opening[3] or "")
        return outer

    def characters(self) -> Ranges:
        """Reads one character, escape or bracketed class."""
        return _shared(self.bracketed() if self.skip("[") else self.cased(self.member()))

    def category(self, name: str) -> Ranges | None:
        return charset.category(_LONG_NAMES.get(name, name))

    def bracketed(self) -> Ranges:
        negated, exact = self.skip("^"), self.exact
        self.exact = True
        spans: list[tuple[int, int]] = []
        while not self.skip("]"):
            first = self.member()
            if self.take(RANGE_DASH):
                last = self.member()
                if first > last:
                    self.fail("a range out of order")
                first = ((first[0][0], last[0][0]),)
            self.budget.spend(len(first))
            spans += first
        known, self.exact = self.exact, exact and self.exact
        if not known:
            return charset.EVERY
        return charset.complement(self.cased(tuple(spans))) if negated else self.cased(tuple(spans))

    def cased(self, spans: Ranges) -> Ranges:
        ranges = charset.union(spans)
        self.budget.spend(len(ranges))
        if "i" not in self.flags:
            return ranges
        self.budget.spend(min(sum(high - low for low, high in ranges), 1000))
        return charset.in_both_cases(ranges)

    def member(self) -> Ranges:
        """Reads one character or escape, inside or outside brackets."""
        if not self.skip("\\"):
            point = ord(self.character())
        elif found := self.take(_PROPERTY):
            if (ranges := self.category(found[2] or found[3])) is None:
                self.exact = False
                return charset.EVERY
            return ranges if found[1] == "p" else charset.complement(ranges)
        elif found := self.take(_SURROGATES):
            point = ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        elif found := self.take(_HEX):
            point = int("".join(found.groups("")), 16)
        elif found := self.take(_CONTROL_LETTER):
            point = ord(found[1]) % 32
        elif (letter := self.character()) in "dwsDWS":
            return CLASSES[letter] if letter.islower() else charset.complement(CLASSES[letter.lower()])
        elif letter.isascii() and letter.isalnum() and letter not in _CONTROLS:
            self.fail(f"unknown escape \\{letter}")
        else:
            point = _CONTROLS.get(letter, ord(letter))
        return ((point, point),)


@lru_cache(maxsize=64)
def _shared(ranges: Ranges) -> Ranges:
    """Returns an earlier equal value, since each copy of a class such as `\\p{L}` takes 40 kB."""
    return ranges


class _RegexReader(PatternScanner):
    def __init__(self, source: str, budget: Budget) -> None:
        super().__init__(source, budget)
        self.lookaheads: list[tuple[Node, bool]] = []

    def alternatives(self, depth: int, *, at_start: bool = False) -> _ByAnchors:
        self.check_depth(depth)
        options = [self.run(depth, at_start)]
        while self.skip("|"):
            options.append(self.run(depth, at_start))
        if not depth and len(options) > 1 and self.lookaheads:
            self.lookaheads, self.exact = [], False
        return _either(options)

    def run(self, depth: int, at_start: bool) -> _ByAnchors:
        part: _ByAnchors = {_FREE: EMPTY}
        plain: list[Node] = []
        while self.at < len(self.source) and self.source[self.at] not in "|)":
            leading = not depth and not plain and (part == {_AT_START: EMPTY} or at_start)
            item = self.quantified(self.atom(depth, leading))
            if item.keys() == {_FREE}:
                plain += [item[_FREE]] * (item[_FREE] != EMPTY)
            else:
                part, plain = self.joined(self.joined(part, {_FREE: sequence(*plain)}), item), []
                at_start = False
        return self.joined(part, {_FREE: sequence(*plain)})

    def joined(self, left: _ByAnchors, right: _ByAnchors) -> _ByAnchors:
        return _either(
            [
                {(s1 or s2, e1 or e2): sequence(self.emptied(a) if s2 else a, self.emptied(b) if e1 else b)}
                for (s1, e1), a in left.items()
                for (s2, e2), b in right.items()
            ]
        )

    def emptied(self, node: Node) -> Node:
        if node == EMPTY:
            return EMPTY
        graph = Graph(node)
        self.budget.spend(5 * len(graph.nodes))
        return EMPTY if node in graph.nullable() else NOTHING

    def quantified(self, part: _ByAnchors) -> _ByAnchors:
        if not (found := self.take(QUANTIFIER)):
            return part
        low, high = self.counts(found[1], found[2], found[3], found[4])
        self.exact &= found[5] != "+"
        if part.keys() <= {_FREE}:
            return {_FREE: repeat(part.get(_FREE, NOTHING), low, high)}
        # Only the first and the last round can touch an end of the text.
        middle = repeat(part.get(_FREE, NOTHING), max(low - 2, 0), None if high is None else high - 2)
        none: _ByAnchors = {_FREE: EMPTY}
        rounds = [none] * (low == 0) + [part] * (low <= 1 and high != 0)
        return _either([*rounds, self.joined(self.joined(part, {_FREE: middle}), part)])

    def atom(self, depth: int, leading: bool) -> _ByAnchors:
        if "i" not in self.flags and (found := self.take(PLAIN)):
            return {_FREE: Literal(found[0])}
        if found := self.take(ANCHOR):
            if "m" in self.flags:
                return self.loosely(EMPTY)
            return {_AT_START if found[1] else _AT_END: EMPTY}
        if self.take(BOUNDARY):
            return self.loosely(EMPTY)
        if self.take(BACKREFERENCE):
            return self.loosely(ANY_TEXT)
        if found := self.take(OPENING):
            return self.group(found, depth, leading)
        if self.take(QUANTIFIER):
            self.fail("nothing to repeat")
        if self.skip("."):
            return {_FREE: DOT}
        ranges = self.characters()
        if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
            return {_FREE: Literal(chr(ranges[0][0]))}
        return {_FREE: Chars(ranges) if ranges else NOTHING}

    def loosely(self, node: Node) -> _ByAnchors:
        self.exact = False
        return {_FREE: node}

    def group(self, opening: re.Match[str], depth: int, leading: bool) -> _ByAnchors:
        kind, flags, exact = opening[1], self.enter_group(opening), self.exact
        if opening[4] == ")":
            return {_FREE: EMPTY}
        self.exact = True
        part = self.alternatives(depth + 1)
        self.expect(")")
        if kind in ("=", "!") and leading and self.exact and not QUANTIFIER.match(self.source, self.at):
            self.lookaheads.append((_padded(part, EMPTY, ANY_TEXT), kind == "="))
        elif kind:
            self.exact = False
        self.flags, self.exact = flags, exact and self.exact
        return part if kind in (None, ">") else {_FREE: EMPTY}


def _either(options: list[_ByAnchors]) -> _ByAnchors:
    keys = dict.fromkeys(key for part in options for key in part)
    merged = {key: choice(*(part[key] for part in options if key in part)) for key in keys}
    return {key: node for key, node in merged.items() if node is not NOTHING}
