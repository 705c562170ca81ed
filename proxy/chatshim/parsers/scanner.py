"""A cursor over text that is still arriving.

Parsers are generators that yield when they need more text. They decide nothing until the text settles it,
so their results do not depend on how it was split into tokens.
"""

import re
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from typing import TypeVar

_T = TypeVar("_T")
Wait = Generator[None, None, _T]
"""A parser that may wait for more text before it returns its result."""
Emit = Callable[[str], object]

SPACE = " \t\r\n"
ANY_TAG = "<"
"""As a marker, this finds what may start a tag, but not the comparisons that code is full of."""
_SPACES = re.compile(f"[{SPACE}]*")
_MAX_GAP = 16
"""How much whitespace before a marker counts as part of the markup, and so is held back."""


class MarkerSearch:
    """Patterns that find any of some markers in running text, whole or only begun."""

    def __init__(self, markers: Sequence[str]) -> None:
        ordered = sorted(filter(None, markers), key=len, reverse=True)
        begun = "|".join(_any_start(marker) + _guard(marker) for marker in ordered) or "(?!)"
        self.whole = re.compile("|".join(re.escape(marker) + _guard(marker) for marker in ordered) or "(?!)")
        self.begun = re.compile(begun)
        self.starts = {marker[:length] for marker in ordered for length in range(1, len(marker))} | {ANY_TAG}
        self.gap = _MAX_GAP if ordered else 0
        self.must_hold = re.compile(rf"{begun}|[{SPACE}]\Z|\A\Z" if ordered else r"\A\Z").search
        """Matches unless a piece of text can be passed on at once."""


def _guard(marker: str) -> str:
    return "(?![ =])" if marker == ANY_TAG else ""


def _any_start(marker: str) -> str:
    """Returns a regex for the marker, or for a prefix of it at the end of the text."""
    return re.escape(marker[0]) + "".join(rf"(?:{re.escape(char)}|\Z)" for char in marker[1:])


@lru_cache(maxsize=512)
def search_for(*markers: str) -> MarkerSearch:
    return MarkerSearch(markers)


class Scanner:
    """Reads a growing text. Consumed text is set aside, so that adding more never copies it."""

    __slots__ = ("_at", "_base", "_past", "_text", "cut", "ended")

    def __init__(self, text: str = "", *, ended: bool = False) -> None:
        self._text = text
        self._at = 0
        self._past: list[str] = []
        self._base = 0
        self.ended = ended
        self.cut = False
        """A limit or a stop string ended the text, not the model."""

    def add(self, text: str) -> None:
        if self._at:
            self._past.append(self._text[: self._at])
            self._base += self._at
        self._text = self._text[self._at :] + text
        self._at = 0

    @property
    def drained(self) -> bool:
        return self._at == len(self._text)

    @property
    def at_end(self) -> bool:
        """Whether all text is consumed and no more will come. It is reliable after a `peek` or a `run`."""
        return self.ended and self.drained

    @property
    def at_cut(self) -> bool:
        return self.at_end and self.cut

    @property
    def at_end_of_turn(self) -> bool:
        return self.at_end and not self.cut

    @property
    def position(self) -> int:
        return self._base + self._at

    def seek(self, position: int) -> None:
        """Moves to any position in the text that has arrived."""
        if position < self._base:
            pieces = [self._text]
            while position < self._base:
                pieces.append(self._past.pop())
                self._base -= len(pieces[-1])
            self._text = "".join(reversed(pieces))
        self._at = position - self._base

    def read(self, length: int | None = None) -> str:
        """Consumes text that has arrived; by default all of it."""
        text = self._text[self._at : None if length is None else self._at + length]
        self._at += len(text)
        return text

    def since(self, position: int) -> str:
        """Returns the text consumed since a position."""
        length = self.position - position
        self.seek(position)
        return self.read(length)

    def whole(self) -> Wait[str]:
        """Consumes the text to its end, and returns all of it from position 0."""
        while not self.ended:
            self._at = len(self._text)
            yield
        self.seek(0)
        return self.read()

    def attempt(self, parser: Wait[_T]) -> Wait[_T]:
        """Runs a parser, and goes back to where it started if its result is false."""
        start = self.position
        if not (result := (yield from parser)):
            self.seek(start)
        return result

    def look(self, parser: Wait[_T]) -> Wait[_T]:
        """Runs a parser, and goes back to where it started whatever its result."""
        start = self.position
        result = yield from parser
        self.seek(start)
        return result

    def peek(self, length: int = 1) -> Wait[str]:
        """Returns the next characters without consuming them, or fewer at the end of the text."""
        while len(self._text) - self._at < length and not self.ended:
            yield
        return self._text[self._at : self._at + length]

    def sees(self, *options: str) -> Wait[str]:
        """Returns the first of `options` that comes next, or "". List an option before its own prefixes."""
        for option in filter(None, options):
            while not self._text.startswith(option, self._at):
                short = len(self._text) - self._at < len(option)
                if self.ended or not (short and option.startswith(self._text[self._at :])):
                    break
                yield
            else:
                return option
        return ""

    def take(self, *options: str) -> Wait[str]:
        """Consumes and returns the first of `options` that comes next, or returns ""."""
        option = yield from self.sees(*options)
        self._at += len(option)
        return option

    def take_spaced(self, *options: str) -> Wait[str]:
        """Does the same after any whitespace, which is consumed only if an option follows it."""
        start = self.position
        yield from self.spaces()
        option = yield from self.take(*options)
        if not option:
            self.seek(start)
        return option

    def stream(self, characters: re.Pattern[str], emit: Emit) -> Wait[None]:
        """Emits a run of characters as it arrives. The pattern must have the form `(...)*`."""
        while True:
            if (run := characters.match(self._text, self._at)) and run[0]:
                emit(run[0])
                self._at = run.end()
            if self.ended or self._at < len(self._text):
                return
            yield

    def run(self, characters: re.Pattern[str]) -> Wait[str]:
        pieces: list[str] = []
        yield from self.stream(characters, pieces.append)
        return "".join(pieces)

    def spaces(self) -> Wait[str]:
        return self.run(_SPACES)

    def skip_margin(self, *, keep_indent: bool = False) -> Wait[None]:
        """Skips the whitespace after a marker, but not the indentation of a new line."""
        space = yield from self.spaces()
        if ("\n" in space or keep_indent) and not self.drained:
            self.seek(self.position - len(space.rpartition("\n")[2]))

    def until(self, markers: MarkerSearch, emit: Emit) -> Wait[tuple[str, str]]:
        """Emits text up to a marker, and consumes the whitespace before it but not the marker itself.

        Returns the space and the marker, which are empty at the end of the text.
        """
        while True:
            text = self._text
            found = (markers.whole if self.ended else markers.begun).search(text, self._at)
            if self.ended and not found:
                emit(self.read())
                return "", ""
            stop = found.start() if found else len(text)
            near = max(self._at, stop - markers.gap)
            emit(self.read(near + len(text[near:stop].rstrip(SPACE)) - self._at))
            if found and (self.ended or found.end() < len(text) or found[0] not in markers.starts):
                return self.read(stop - self._at), found[0]
            yield
