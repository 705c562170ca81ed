"""The nodes of the intermediate representation, and their constructors.

Build nodes with the lower-case constructors: they take plain strings and keep `NOTHING` and `EMPTY`
out of larger nodes. A node may be shared freely. Only a `Rule` can be part of a cycle.
Hot code asks `type(node) is Rule`, because `isinstance` takes six times as long to refuse a Struct.
"""

from collections.abc import Iterable
from typing import TypeAlias, final

from msgspec import Struct

Ranges: TypeAlias = tuple[tuple[int, int], ...]


class Span(Struct, frozen=True):
    """Inclusive bounds on a length or a count. `&` gives the intersection of two."""

    low: int = 0
    high: int | None = None

    def __and__(self, other: "Span") -> "Span":
        highs = [span.high for span in (self, other) if span.high is not None]
        return Span(max(self.low, other.low), min(highs, default=None))

    def holds(self, least: int, most: float | None = None) -> bool:
        return self.low <= least and (self.high is None or (least if most is None else most) <= self.high)

    @property
    def is_empty(self) -> bool:
        return not self.holds(self.low)


@final
class Literal(Struct, frozen=True):
    text: str


@final
class Chars(Struct, frozen=True, cache_hash=True):
    """One character inside (or, when negated, outside) these inclusive ranges of code points."""

    ranges: Ranges
    negated: bool = False


@final
class Sequence(Struct, frozen=True, eq=False):
    items: "tuple[Node, ...]"


@final
class Choice(Struct, frozen=True, eq=False):
    options: "tuple[Node, ...]"


@final
class Repeat(Struct, frozen=True, eq=False):
    item: "Node"
    low: int
    high: int | None


@final
class Rule(Struct, eq=False):
    """A named node. Assign `body` later to make it recursive. Names need not be unique or well formed."""

    name: str
    body: "Node" = Choice(())
    looser: "Node | None" = None
    """A smaller fallback that matches more, for a dialect in which the body does not fit."""
    is_compact: bool = False
    """Whether `looser` allows the same values, only formatted differently, so that a regex always uses it."""
    excludes: tuple[str, ...] = ()
    """The markers that the rule avoids, if it was made by `text_without`."""

    def __repr__(self) -> str:
        return f"Rule({self.name!r})"


Node: TypeAlias = Literal | Chars | Sequence | Choice | Repeat | Rule

EMPTY = Literal("")
NOTHING = Choice(())
ANY_CHAR = Chars((), negated=True)
ANY_TEXT = Repeat(ANY_CHAR, 0, None)


def sequence(*items: Node | str) -> Node:
    kept: list[Node] = []
    for item in items:
        if item is NOTHING:
            return NOTHING
        node = Literal(item) if isinstance(item, str) else item
        if type(node) is not Literal:
            kept.append(node)
        elif kept and type(last := kept[-1]) is Literal:
            kept[-1] = Literal(last.text + node.text)
        elif node.text:
            kept.append(node)
    if len(kept) > 1:
        return Sequence(tuple(kept))
    return kept[0] if kept else EMPTY


def choice(*options: Node | str) -> Node:
    nodes = (Literal(option) if isinstance(option, str) else option for option in options)
    kept = tuple(dict.fromkeys(node for node in nodes if node is not NOTHING))
    if len(kept) > 1:
        return Choice(kept)
    return kept[0] if kept else NOTHING


def repeat(item: Node | str, low: int = 0, high: int | None = None) -> Node:
    node = Literal(item) if isinstance(item, str) else item
    if high is not None and high < low:
        return NOTHING
    if node is NOTHING:
        return NOTHING if low else EMPTY
    if high == 0 or node == EMPTY:
        return EMPTY
    return node if low == high == 1 else Repeat(node, low, high)


def optional(*items: Node | str) -> Node:
    return repeat(sequence(*items), 0, 1)


def one_of(characters: Iterable[str]) -> Chars:
    return Chars(tuple((point, point) for point in sorted(set(map(ord, characters)))))


def none_of(characters: Iterable[str]) -> Chars:
    return Chars(one_of(characters).ranges, negated=True)


def text_without(*markers: str) -> Node:
    """Returns the grammar of any text, the empty one too, that contains none of the markers.

    There is one rule for each prefix of a marker that the text so far may end with.
    """
    starts = sorted({marker[:length] for marker in markers for length in range(len(marker))} | {""}, key=len)
    rules = {start: Rule("text") for start in starts}
    letters = sorted(set("".join(markers)))
    for start, rule in rules.items():
        steps: dict[str, Node] = {}
        for letter in letters:
            seen = start + letter
            if seen.endswith(markers):
                steps[letter] = NOTHING
            elif longest := max((other for other in starts if seen.endswith(other)), key=len):
                steps[letter] = rules[longest]
        rule.body = choice(
            sequence(none_of(steps), rules[""]),
            *(sequence(letter, rest) for letter, rest in steps.items()),
            EMPTY,
        )
    rules[""].excludes = markers
    return rules[""]
