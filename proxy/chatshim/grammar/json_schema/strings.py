"""Builds the grammar of the strings that a normalized schema allows, with JSON's quotes and escapes."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import groupby

import msgspec

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.automaton import intersection
from chatshim.grammar.ir.graph import widths
from chatshim.grammar.ir.nodes import (
    ANY_TEXT,
    NOTHING,
    Chars,
    Literal,
    Node,
    Ranges,
    Rule,
    Span,
    choice,
    one_of,
    repeat,
    sequence,
)
from chatshim.grammar.ir.rewrite import factored, mapped
from chatshim.grammar.json_schema.normalized import NormalizedSchema, canonical_json, kind_of
from chatshim.grammar.json_schema.string_formats import FORMATS
from chatshim.grammar.limits import Budget
from chatshim.grammar.readers.regex import read_pattern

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
"""The quoted forms of the languages that many schemas share: any text, and each format once used."""


def quoted(language: Node) -> Node:
    """Returns the JSON strings whose value is in this language."""
    return _QUOTED.get(language) or sequence('"', mapped(language, {}, _escaped_leaf), '"')


def _escaped_leaf(leaf: Literal | Chars) -> Node:
    return Literal(canonical_json(leaf.text)[1:-1]) if isinstance(leaf, Literal) else _escaped_class(leaf)


@lru_cache(maxsize=1024)
def _escaped_class(chars: Chars) -> Node:
    """Returns a class as JSON writes it. Only needed escapes are allowed, so none slips past the class."""
    ranges = charset.members(chars)
    if ranges == charset.EVERY:
        return _CHARACTER
    if not (escaped := charset.overlap(ranges, _ESCAPED)):
        return chars
    plain = charset.overlap(ranges, charset.members(_UNESCAPED))
    return choice(Chars(plain) if plain else NOTHING, _escapes(escaped))


@lru_cache(maxsize=64)
def _escapes(ranges: Ranges) -> Node:
    """Returns these characters' escapes. Most classes need the same, and a shared node is written once."""
    escapes = sorted(
        canonical_json(chr(point))[1:-1] for low, high in ranges for point in range(low, high + 1)
    )
    options = [
        sequence(start[1:], one_of(escape[-1] for escape in group))
        for start, group in groupby(sorted(escapes, key=len), lambda escape: escape[:-1])
    ]
    return sequence("\\", choice(*options))


def other_than(names: list[str], budget: Budget) -> Node:
    """Returns the JSON strings whose value is none of these."""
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
        onwards = (sequence(canonical_json(letter)[1:-1], rests[start + letter]) for letter in letters)
        rests[start] = choice(*onwards, _diverging("".join(letters), start not in ends))
    return Rule("other-key", sequence('"', rests[""]), looser=STRING)


@lru_cache(maxsize=1024)
def _diverging(letters: str, may_end: bool) -> Node:
    others = Chars(one_of(letters).ranges, negated=True)
    return choice(sequence(_escaped_leaf(others), _REST), '"' if may_end else NOTHING)


@cache
def _format(pattern: str) -> Node:
    node = read_pattern(pattern, Budget(), whole=True).node
    _QUOTED[node] = Rule("format", quoted(node))
    return node


@cache
def _format_width(pattern: str) -> tuple[int, float]:
    return widths(_format(pattern))[_format(pattern)]


def language(schema: NormalizedSchema, budget: Budget, relax: Callable[[Iterable[str]], None]) -> Node:
    """Returns the texts that the schema allows, without JSON's quotes and escapes."""
    wanted: list[Node] = []
    unwanted: list[Node] = []
    for source, met in schema.patterns:
        pattern = read_pattern(source, budget)
        if met:
            wanted += pattern.wanted
            unwanted += pattern.unwanted
        elif pattern.exact and not pattern.lookaheads:
            unwanted.append(pattern.node)
        if not pattern.exact or (pattern.lookaheads and not met):
            relax(schema.places_of("pattern"))
    if excluded := [msgspec.json.decode(value) for value in schema.excluded if kind_of(value) == "string"]:
        unwanted.append(factored(map(Literal, excluded)))
    length = schema.length
    formats = []
    for name, met in schema.formats:
        if met and (known := FORMATS.get(name)):
            formats.append(known)
        elif name in FORMATS:
            relax(schema.places_of("format"))
        elif not met:
            return NOTHING
    if len(formats) == 1 and not (wanted or unwanted) and length.holds(*_format_width(formats[0].pattern)):
        return _format(formats[0].pattern)
    for known in formats:
        wanted.append(_format(known.simple or known.pattern))
        length &= Span(0, known.simple_length)
    return intersection(wanted, unwanted, length, budget, lambda *words: relax(schema.places_of(*words)))
