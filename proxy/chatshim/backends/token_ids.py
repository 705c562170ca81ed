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

    def without(self, joint: list[int], passed: Iterable[int]) -> "TokenIds":
        """Less runs of `joint`. For each, `passed` counts the uses of its first id that come before it."""
        text, first, length = self._text, b",%d," % joint[0], len(TokenIds.of(joint)._text)
        kept, start = [], 0
        for count in passed:
            end = text.index(first, start)
            for _ in range(count):
                end = text.index(first, end + 1)
            kept.append(text[start:end])
            start = end + length
        return TokenIds(b"".join([*kept, text[start:]]))


class Tokenized(Struct):
    """What llama.cpp and vLLM answer on `/tokenize`."""

    tokens: Raw
