"""What counts as a marker, such as `<|im_end|>` or `[INST]`, and how markers are found and split in text."""

import re
import secrets
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, groupby, pairwise

# Gemma's vocabulary has these tags as single tokens, to read HTML with.
_HTML = "table|caption|t(?:head|body|foot|[rhd])|h[0-9]|blockquote|strong|em|[abiu]|su[bp]|code|html|body|img|span|bbox|ul|li|div|iframe|footer"  # noqa: E501
_HAS_LETTER = r"(?=[^\s<>\[\]]{0,59}(?:[^\W\d]|\|))"
_SHAPES = (
    r"<</?\w+>>",
    rf"<(?!/?(?:{_HTML})>)(?:\[|{_HAS_LETTER})[^\s<>]{{1,60}}>",
    rf"\[{_HAS_LETTER}[^\s<>\[\]{{}}\"'&]{{1,60}}\]",
    r"<[|｜][\w ]{1,60}[|｜]>|\[/?[A-Z][A-Z0-9_ ]{1,40}\]",  # Only these may hold spaces.
    r"[\[\]][a-z!]?~[a-z!]{0,2}[\[\]]",  # MiniMax's `]~b]` and `[e~[`
    r"｜\w{1,30}｜",  # DeepSeek's DSML, a token inside a tag
    r"◁[^\s◁▷]{1,60}▷",
)
MARKER = re.compile("|".join(_SHAPES))
"""Matches a string that has the shape of a marker. Only a model's tokenizer can say whether it is a token."""

ZERO_WIDTH_SPACE = "\u200b"

STRETCH = 250_000
"""How many characters are searched at a time, since no other thread runs during a search."""


def marker_like(text: str) -> list[str]:
    """Returns the strings in a text that have the shape of a marker, in order and without repeats."""
    return list(dict.fromkeys(MARKER.findall(text)))


def secret_digits() -> str:
    """Returns a placeholder that no client can guess, and that passes through any filter of a template."""
    return str(10**23 + secrets.randbelow(9 * 10**23))


def insert(separator: str, text: str, places: Iterable[int]) -> str:
    """Returns the text with the separator inserted at each of the offsets."""
    return separator.join(_split_at(text, places))


def broken(marker: str, text: str) -> str:
    """Returns the text with a zero-width space inside each occurrence of the marker."""
    return text.replace(marker, insert(ZERO_WIDTH_SPACE, marker, [1]))


class Markers:
    """A set of markers, compiled to be found quickly however many there are.

    `erased` are texts that a template deletes, so that what stands round one may close up into a marker.
    """

    def __init__(self, markers: Iterable[str], erased: Collection[str] = ()) -> None:
        self._sorted = sorted({marker for marker in markers if len(marker) > 1})
        self._longest = max(map(len, self._sorted), default=0)
        self._reach = max(map(len, [*self._sorted, *erased]), default=0)
        edges = re.escape("".join({edge for marker in self._sorted for edge in (marker[0], marker[-1])}))
        gaps = "|".join(map(re.escape, erased))
        interrupted = rf"|[^\s{edges}]{{0,{self._longest}}}?\s*(?:{gaps})" if gaps else ""
        # One pattern per first character: `str.find` skips clean text far faster than a character class.
        self._patterns = {
            first: re.compile(f"{re.escape(first)}(?=({_trie([one[1:] for one in group])}){interrupted})")
            for first, group in groupby(self._sorted, key=lambda marker: marker[0])
        }

    def occur_in(self, text: str) -> bool:
        return any(self._matches(text))

    def places(self, text: str) -> list[int]:
        """Returns the offsets at which to split the text: after the first character of each marker."""
        return [match.end() for match in self._matches(text)]

    def unfinished(self, text: str) -> list[int]:
        """Returns such offsets for markers that begin at the text's end, which later text might complete."""
        text = text.rstrip()
        places = []
        for first in self._patterns:
            start = max(len(text) - self._longest, 0)
            while start := text.find(first, start) + 1:
                begun = text[start - 1 :]
                at = bisect_left(self._sorted, begun + "\0")
                if at < len(self._sorted) and self._sorted[at].startswith(begun):
                    places.append(start)
        return places

    def split(self, text: str, separator: str) -> list[str]:
        """Splits the text at each separator that stands inside a marker, and removes the others."""
        pieces = text.split(separator)
        text = "".join(pieces)
        offsets = list(accumulate(map(len, pieces[:-1])))
        cuts = []
        for match in self._matches(text):
            at = bisect_left(offsets, match.end())
            if at < len(offsets) and offsets[at] < match.end(1):
                cuts.append(offsets[at])
        return _split_at(text, cuts)

    def _matches(self, text: str) -> Iterator[re.Match[str]]:
        """Yields a match for the first character of each marker, searching one stretch at a time."""
        for first, pattern in self._patterns.items():
            start = text.find(first)
            while start >= 0:
                # A match that starts before the next first character can pass it by one marker at most.
                following = text.find(first, start + STRETCH)
                end = len(text) if following < 0 else following
                for match in pattern.finditer(text, start, end + self._reach):
                    if match.start() < end:
                        yield match
                start = following


def _split_at(text: str, places: Iterable[int]) -> list[str]:
    return [text[start:end] for start, end in pairwise([0, *sorted(set(places)), len(text)])]


def _trie(words: list[str]) -> str:
    """Returns a regex that matches the shortest of the sorted words, and tries each character only once."""
    if not words[0]:
        return ""
    branches = [
        re.escape(first) + _trie([word[1:] for word in group])
        for first, group in groupby(words, key=lambda word: word[0])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
