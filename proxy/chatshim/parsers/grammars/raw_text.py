"""Builds the grammar of a string without escapes, which may not hold the markers that would end it."""

from functools import lru_cache

from chatshim.grammar.ir.automaton import combine
from chatshim.grammar.ir.nodes import (
    NOTHING,
    Node,
    Rule,
    choice,
    none_of,
    optional,
    repeat,
    sequence,
    text_without,
)
from chatshim.grammar.limits import Budget

MAX_COUNTED = 64
"""The longest length that is enforced exactly, since that takes a rule for each count and marker prefix."""


@lru_cache(maxsize=128)
def raw_text(markers: tuple[str, ...], low: int, high: int | None) -> Node:
    """Returns a grammar for text of `low` to `high` characters without the markers.

    Above `MAX_COUNTED`, the length is enforced only up to a character that could start the first marker.
    """
    free = _without(*markers)
    if not low and high is None:
        return free
    start = markers[0][0]
    plain, rest = none_of(start), _without(markers[0][1:], *markers[1:])
    loose = choice(repeat(plain, low, high), sequence(repeat(plain, 0, high and high - 1), start, rest))
    if max(low, high or 0) > MAX_COUNTED:
        return loose
    budget = Budget()
    return Rule("text", combine([free], budget).language({frozenset({0})}, budget, low, high), looser=loose)


def _without(closer: str, *others: str) -> Node:
    """Returns text without the markers. Its looser version, for regexes, misses `<` before `</tag>`."""
    broken: Node = NOTHING
    for letter in reversed(closer[1:]):
        broken = choice(none_of(letter), sequence(letter, broken))
    loose = sequence(repeat(choice(none_of(closer[0]), sequence(closer[0], broken))), optional(closer[0]))
    return Rule("text", text_without(closer, *others), looser=loose)
