"""Finding a model's markers in text, and cutting them so that a tokenizer does not."""

import re
from collections.abc import Iterable
from itertools import groupby, pairwise

# Gemma's vocabulary has these as single tokens, to read HTML with.
_HTML = re.compile(r"</?(table|caption|t(head|body|foot|[rhd])|h\d|blockquote|strong|em|[abiu]|su[bp]|code|html|body|img|span|bbox|ul|li|div|iframe|footer)>")  # noqa: E501 # fmt: skip
_SHAPE = re.compile(r"<[^\s<>]{1,60}>|\[[^\s\[\]]{1,60}\]|◁[^\s◁▷]{1,60}▷")


def marker_like(text: str) -> list[str]:
    """The bracketed words in a text, for servers that do not say which tokens are special."""
    found = dict.fromkeys(_SHAPE.findall(text))
    return [word for word in found if re.search(r"[^\W\d]|\|", word) and not _HTML.fullmatch(word)]


class Markers:
    """A set of markers, compiled to be found quickly however many there are."""

    def __init__(self, markers: Iterable[str]) -> None:
        ordered = sorted({marker for marker in markers if len(marker) > 1})
        self.longest = max(map(len, ordered), default=0)
        # One pattern per first character: `str.find` skips clean text far faster than a character class.
        self._patterns = [
            (first, re.compile(f"{re.escape(first)}(?=({_trie([marker[1:] for marker in group])}))"))
            for first, group in groupby(ordered, key=lambda marker: marker[0])
        ]

    def find(self, text: str) -> str | None:
        """One of the markers that the text spells."""
        for first, pattern in self._patterns:
            if (start := text.find(first)) >= 0 and (match := pattern.search(text, start)):
                return first + str(match[1])
        return None

    def cut(self, text: str, joint: str, ahead: str = "") -> str:
        """Put `joint` after the first character of each marker, also of one that ends in `ahead`."""
        head = text.rstrip()
        joined = head + ahead
        cuts = sorted(
            match.end()
            for _, pattern in self._patterns
            for match in pattern.finditer(joined)
            if match.start() < len(head)
        )
        return joint.join(text[start:end] for start, end in pairwise([0, *cuts, len(text)]))

    def split(self, text: str, joint: str) -> list[str]:
        """The pieces between joints. A joint that no longer stands inside a marker is only removed."""
        *earlier, last = text.split(joint)
        pieces = [last]
        for piece in reversed(earlier):
            across = piece[-1:] + pieces[-1][: self.longest]
            if any(pattern.match(across) for _, pattern in self._patterns):
                pieces.append(piece)
            else:
                pieces[-1] = piece + pieces[-1]
        return pieces[::-1]


def _trie(words: list[str]) -> str:
    """A pattern for the shortest of the sorted words, which tries each character only once."""
    if not words[0]:
        return ""
    branches = [
        re.escape(first) + _trie([word[1:] for word in group])
        for first, group in groupby(words, key=lambda word: word[0])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
