"""The strings that a shape allows, and how JSON spells them."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import groupby

import msgspec

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.automaton import combine
from chatshim.grammar.ir.graph import widths
from chatshim.grammar.ir.nodes import (
    ANY_TEXT,
    NOTHING,
    Chars,
    Literal,
    Node,
    Ranges,
    Repeat,
    Rule,
    choice,
    one_of,
    repeat,
    sequence,
)
from chatshim.grammar.ir.rewrite import factored, mapped, parts_of
from chatshim.grammar.json_schema.normalized import NormalizedSchema, Span, kind_of, spelled
from chatshim.grammar.json_schema.string_formats import FORMATS
from chatshim.grammar.limits import Budget, TooLarge
from chatshim.grammar.readers.regex import Pattern, read_pattern

_STEPS_PER_STRING = 300_000

_ESCAPED: Ranges = ((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C))
_UNESCAPED = Chars(_ESCAPED, negated=True)
_HEX = one_of("0123456789abcdefABCDEF")
# A surrogate is valid only as half of a pair.
_CODE_POINT = choice(
    sequence(one_of("0123456789abcefABCEF"), _HEX, _HEX, _HEX),
    sequence(one_of("dD"), one_of("01234567"), _HEX, _HEX),
    sequence(one_of("dD"), one_of("89abAB"), _HEX, _HEX, "\\u", one_of("dD"), one_of("cdefCDEF"), _HEX, _HEX),
)
_SHORT_ESCAPE = one_of('"\\/bfnrt')
_ESCAPE = Rule(
    "escape",
    choice(_SHORT_ESCAPE, sequence("u", _CODE_POINT)),
    # Only control characters need an escape, and this leaves out just U+D000 to U+DFFF.
    choice(_SHORT_ESCAPE, sequence("u", one_of("0123456789abcefABCEF"), _HEX, _HEX, _HEX)),
    is_compact=True,
)
_CHARACTER = choice(_UNESCAPED, sequence("\\", _ESCAPE))
_REST = Rule("string-rest", sequence(repeat(_CHARACTER), '"'))
STRING = Rule("string", sequence('"', repeat(_CHARACTER), '"'))
_QUOTED: dict[Node, Node] = {ANY_TEXT: STRING}
"""The languages that many schemas share: any text, and each format once it has been used."""


def quoted(language: Node) -> Node:
    """The JSON strings whose value is in this language."""
    return _QUOTED.get(language) or sequence('"', mapped(language, {}, _spelling), '"')


def _spelling(leaf: Literal | Chars) -> Node:
    return Literal(spelled(leaf.text)[1:-1]) if isinstance(leaf, Literal) else _class_spelling(leaf)


@lru_cache(maxsize=1024)
def _class_spelling(chars: Chars) -> Node:
    """Other than in free text, a character is escaped only if it must be: no escape slips past a class."""
    ranges = charset.members(chars)
    if ranges == charset.EVERY:
        return _CHARACTER
    if not (escaped := charset.overlap(ranges, _ESCAPED)):
        return chars
    plain = charset.overlap(ranges, charset.members(_UNESCAPED))
    return choice(Chars(plain) if plain else NOTHING, _escapes(escaped))


@lru_cache(maxsize=64)
def _escapes(ranges: Ranges) -> Node:
    """Most classes need the same ones, and a shared node is printed once."""
    escapes = sorted(spelled(chr(point))[1:-1] for low, high in ranges for point in range(low, high + 1))
    options = [
        sequence(start[1:], one_of(escape[-1] for escape in group))
        for start, group in groupby(sorted(escapes, key=len), lambda escape: escape[:-1])
    ]
    return sequence("\\", choice(*options))


def other_than(names: list[str], budget: Budget) -> Node:
    """The JSON strings whose value is none of these."""
    budget.spend(12 * sum(map(len, names)))
    if not names:
        return STRING
    ends = set(names)
    following: dict[str, dict[str, None]] = {}
    for name in names:
        budget.spend(len(name) ** 2 // 100)
        for length in range(len(name) + 1):
            following.setdefault(name[:length], {}).update(dict.fromkeys(name[length : length + 1]))
    rests: dict[str, Node] = {}
    for start, letters in reversed(following.items()):
        onwards = (sequence(spelled(letter)[1:-1], rests[start + letter]) for letter in letters)
        rests[start] = choice(*onwards, _leaving("".join(letters), start not in ends))
    return Rule("other-key", sequence('"', rests[""]), looser=STRING)


@lru_cache(maxsize=1024)
def _leaving(letters: str, may_end: bool) -> Node:
    others = Chars(one_of(letters).ranges, negated=True)
    return choice(sequence(_spelling(others), _REST), '"' if may_end else NOTHING)


@cache
def _format(pattern: str) -> Node:
    node = read_pattern(pattern, Budget(), whole=True).node
    _QUOTED[node] = Rule("format", quoted(node))
    return node


@cache
def _format_width(pattern: str) -> tuple[int, float]:
    return widths(_format(pattern))[_format(pattern)]


def language(shape: NormalizedSchema, budget: Budget, relax: Callable[[Iterable[str]], None]) -> Node:
    """The texts of this shape, before JSON's escapes."""
    wanted: list[Node] = []
    unwanted: list[Node] = []
    for source, met in shape.patterns:
        pattern = read_pattern(source, budget)
        if met:
            inside, outside = _sides(pattern)
            wanted += inside
            unwanted += outside
        elif pattern.exact and not pattern.lookaheads:
            unwanted.append(pattern.node)
        if not pattern.exact or (pattern.lookaheads and not met):
            relax(shape.blame("pattern"))
    if excluded := [msgspec.json.decode(value) for value in shape.excluded if kind_of(value) == "string"]:
        unwanted.append(factored(map(Literal, excluded)))
    length = shape.length
    formats = []
    for name, met in shape.formats:
        if met and (known := FORMATS.get(name)):
            formats.append(known)
        elif name in FORMATS:
            relax(shape.blame("format"))
        elif not met:
            return NOTHING
    if len(formats) == 1 and not (wanted or unwanted) and length.holds(*_format_width(formats[0].pattern)):
        return _format(formats[0].pattern)
    for known in formats:
        wanted.append(_format(known.simple or known.pattern))
        length &= Span(0, known.simple_length)
    return _intersection(wanted, unwanted, length, budget, lambda *words: relax(shape.blame(*words)))


def pattern_language(pattern: Pattern, budget: Budget) -> tuple[Node, bool]:
    """The texts that match, and whether no others are among them."""
    lost: list[str] = []
    node = _intersection(*_sides(pattern), Span(), budget, lambda *words: lost.extend(words))
    return node, pattern.exact and not lost


def _sides(pattern: Pattern) -> tuple[list[Node], list[Node]]:
    tests = [(pattern.node, True), *pattern.lookaheads]
    return [node for node, holds in tests if holds], [node for node, holds in tests if not holds]


def _intersection(
    wanted: list[Node], unwanted: list[Node], length: Span, budget: Budget, relax: Callable[..., None]
) -> Node:
    """The texts of this length in each wanted language and no unwanted one. `relax` hears of failures."""
    first = wanted[0] if wanted else ANY_TEXT
    if length.is_empty:
        return NOTHING
    if len(wanted) < 2 and not unwanted and (fitted := _fitted(first, length)):
        return fitted
    try:
        automaton = combine(wanted + unwanted, budget.part(_STEPS_PER_STRING))
        for span in dict.fromkeys((length, Span(length.low), Span())):
            try:
                effort = budget.part(_STEPS_PER_STRING)
                exact = automaton.language({frozenset(range(len(wanted)))}, effort, span.low, span.high)
            except TooLarge:
                if span != Span():
                    relax("minLength" if span.high is None else "maxLength")
            else:
                return Rule("text", exact, looser=first)
    except TooLarge:
        pass
    relax("pattern", "format", "not", "minLength", "maxLength")
    return first


def _fitted(node: Node, length: Span) -> Node | None:
    """The language cut to this length, if that takes no more than new counts for one repeat."""
    if length == Span():
        return node
    width = widths(node)
    if length.holds(*width[node]):
        return node
    parts = parts_of(node)
    varying = [part for part in parts if width[part][0] != width[part][1]]
    if len(varying) != 1 or not isinstance(run := varying[0], Repeat) or width[run.item] != (1, 1):
        return None
    fixed = width[node][0] - run.low
    counts = Span(run.low, run.high) & Span(
        length.low - fixed, None if length.high is None else length.high - fixed
    )
    return sequence(*(repeat(run.item, counts.low, counts.high) if part is run else part for part in parts))
