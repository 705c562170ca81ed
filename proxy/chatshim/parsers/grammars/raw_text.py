"""The grammar of a string that has no escapes, and so may not hold the markers that would end it."""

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
"""Counting characters while watching for markers takes a rule for each pair of states."""


@lru_cache(maxsize=128)
def raw_text(markers: tuple[str, ...], low: int, high: int | None) -> Node:
    """Above `MAX_COUNTED`, a length holds only until a character that could start the first marker."""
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
    """Text with none of the markers. The stand-in for a regex misses a closer that follows a broken one."""
    broken: Node = NOTHING
    for letter in reversed(closer[1:]):
        broken = choice(none_of(letter), sequence(letter, broken))
    loose = sequence(repeat(choice(none_of(closer[0]), sequence(closer[0], broken))), optional(closer[0]))
    return Rule("text", text_without(closer, *others), looser=loose)
