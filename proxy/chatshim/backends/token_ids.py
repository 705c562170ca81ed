"""A prompt's token ids, kept as the JSON text in which they come and go.

A long prompt has millions. Making numbers of them all would hold up every other request.
"""

from collections.abc import Iterable, Iterator
from typing import Self

from msgspec import Raw, Struct, json


class TokenIds:
    def __init__(self, text: bytes) -> None:
        self._text = text
        """Each id with a comma before it."""

    @classmethod
    def read(cls, array: Raw | bytes) -> Self:
        inner = bytes(array).translate(None, b"[] \t\r\n")
        return cls(inner and b"," + inner)

    @classmethod
    def of(cls, ids: list[int]) -> Self:
        return cls.read(json.encode(ids))

    @property
    def json(self) -> Raw:
        return Raw(b"[%b]" % self._text[1:])

    def __iter__(self) -> Iterator[int]:
        yield from json.decode(self.json)

    def __len__(self) -> int:
        return self._text.count(b",")

    def __add__(self, other: "TokenIds") -> "TokenIds":
        return TokenIds(self._text + other._text)

    def without(self, separator: list[int], skips: Iterable[int]) -> "TokenIds":
        """Returns the ids with the separator's tokens removed.

        For each separator, `skips` says how often its first id occurs before it as part of the text.
        """
        text, first, length = self._text, b",%d," % separator[0], len(TokenIds.of(separator)._text)
        kept, start = [], 0
        for count in skips:
            end = text.index(first, start)
            for _ in range(count):
                end = text.index(first, end + 1)
            kept.append(text[start:end])
            start = end + length
        return TokenIds(b"".join([*kept, text[start:]]))


class Tokenized(Struct):
    """The reply of llama.cpp and vLLM on `/tokenize`."""

    tokens: Raw
