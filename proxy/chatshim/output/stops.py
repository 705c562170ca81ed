"""Cutting a text at the first of any number of stop strings, however it arrives."""

from bisect import bisect_left
from functools import lru_cache


@lru_cache(maxsize=64)
def _tables(stops: tuple[str, ...]) -> tuple[list[str], frozenset[str], int]:
    return sorted(stops), frozenset(stop[0] for stop in stops), max(map(len, stops), default=0)


class Stops:
    def __init__(self, stops: tuple[str, ...], *, only_at_end: bool = False) -> None:
        self._only_at_end = only_at_end
        self._stops, self._firsts, self._longest = _tables(stops)
        self.held = ""
        """The text that may be the start of a stop string. After a match, that string and all after it."""
        self.matched: str | None = None

    def feed(self, text: str) -> str:
        """The text that is now certain to come before any stop."""
        if not self.held and self._firsts.isdisjoint(text):
            return text
        text = self.held + text
        # The stop that is complete first wins, as it would if the text came a character at a time.
        sought = () if self._only_at_end else self._stops
        found = [(start + len(stop), start) for stop in sought if (start := text.find(stop)) >= 0]
        if found:
            end, safe = min(found)
            self.matched = text[safe:end]
        else:
            places = range(max(len(text) - self._longest, 0), len(text))
            safe = next(
                (at for at in places if text[at] in self._firsts and self._begins_stop(text[at:])), len(text)
            )
        self.held = text[safe:]
        return text[:safe]

    def rest(self) -> str:
        """What was held back in vain, once the text has ended."""
        return "" if self.matched is not None or self.held in self._stops else self.held

    def _begins_stop(self, text: str) -> bool:
        place = bisect_left(self._stops, text)
        return place < len(self._stops) and self._stops[place].startswith(text)
