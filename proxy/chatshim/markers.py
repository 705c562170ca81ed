"""Finding a model's markers in text, and cutting them so that a tokenizer does not."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, groupby, pairwise

# Gemma's vocabulary has these as single tokens, to read HTML with.
_HTML = re.compile(r"</?(table|caption|t(head|body|foot|[rhd])|h\d|blockquote|strong|em|[abiu]|su[bp]|code|html|body|img|span|bbox|ul|li|div|iframe|footer)>")  # noqa: E501 # fmt: skip
_SHAPE = re.compile(r"<[^\s<>]{1,60}>|\[[^\s\[\]]{1,60}\]|◁[^\s◁▷]{1,60}▷")

STRETCH = 250_000
"""How many characters are searched at a time, since no other thread runs during a search."""


def marker_like(text: str) -> list[str]:
    """The bracketed words in a text, for servers that do not say which tokens are special."""
    found = dict.fromkeys(_SHAPE.findall(text))
    return [word for word in found if re.search(r"[^\W\d]|\|", word) and not _HTML.fullmatch(word)]


def insert(joint: str, text: str, places: Iterable[int]) -> str:
    return joint.join(_parted(text, places))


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
        """Where to cut the text: after the first character of each marker."""
        return [match.end() for match in self._matches(text)]

    def unfinished(self, text: str) -> list[int]:
        """The same for a marker that the text's end begins, and that whatever follows might finish."""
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

    def split(self, text: str, joint: str) -> list[str]:
        """The pieces between joints. A joint that does not stand inside a marker is only removed."""
        pieces = text.split(joint)
        text = "".join(pieces)
        joints = list(accumulate(map(len, pieces[:-1])))
        cuts = []
        for match in self._matches(text):
            at = bisect_left(joints, match.end())
            if at < len(joints) and joints[at] < match.end(1):
                cuts.append(joints[at])
        return _parted(text, cuts)

    def _matches(self, text: str) -> Iterator[re.Match[str]]:
        """A stretch ends at a first character, which no earlier match can pass by more than one word."""
        for first, pattern in self._patterns.items():
            start = text.find(first)
            while start >= 0:
                following = text.find(first, start + STRETCH)
                end = len(text) if following < 0 else following
                for match in pattern.finditer(text, start, end + self._reach):
                    if match.start() < end:
                        yield match
                start = following


def _parted(text: str, places: Iterable[int]) -> list[str]:
    return [text[start:end] for start, end in pairwise([0, *sorted(set(places)), len(text)])]


def _trie(words: list[str]) -> str:
    """A pattern for the shortest of the sorted words, which tries each character only once."""
    if not words[0]:
        return ""
    branches = [
        re.escape(first) + _trie([word[1:] for word in group])
        for first, group in groupby(words, key=lambda word: word[0])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
