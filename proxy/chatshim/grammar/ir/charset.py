"""Sets of characters, as sorted ranges of code points that neither touch nor hold surrogates."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import groupby

from chatshim.grammar.ir.nodes import Chars, Ranges

LAST = 0x10FFFF
EVERY: Ranges = ((0, 0xD7FF), (0xE000, LAST))


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return overlap(tuple(merged), EVERY)


def overlap(ranges: Ranges, few: Ranges) -> Ranges:
    return tuple((max(a, c), min(b, d)) for a, b in ranges for c, d in few if a <= d and c <= b)


def complement(ranges: Ranges) -> Ranges:
    starts = [0, *(high + 1 for _, high in ranges)]
    ends = [*(low - 1 for low, _ in ranges), LAST]
    return overlap(tuple((a, b) for a, b in zip(starts, ends, strict=True) if a <= b), EVERY)


def members(chars: Chars) -> Ranges:
    ranges = union(chars.ranges)
    return complement(ranges) if chars.negated else ranges


def in_both_cases(ranges: Ranges) -> Ranges:
    others = [
        (ord(other), ord(other))
        for low, high in overlap(ranges, ((0x41, 0x58F),))  # Latin, Greek, Cyrillic and Armenian
        for point in range(low, high + 1)
        if len(other := chr(point).swapcase()) == 1 and other.swapcase() == chr(point)
    ]
    return union([*ranges, *others])


def category(name: str) -> Ranges | None:
    """Returns the characters of a Unicode general category, such as `L` or `Nd`."""
    return _categories().get(name)


@cache
def _categories() -> dict[str, Ranges]:
    found = defaultdict(list)
    low = 0
    for name, run in groupby(map(unicodedata.category, map(chr, range(LAST + 1)))):
        high = low + sum(1 for _ in run) - 1
        found[name].append((low, high))
        found[name[0]].append((low, high))
        low = high + 1
    return {name: union(ranges) for name, ranges in found.items()}
