"""Cuts a text at the first of any number of stop strings, however the text is split into chunks."""

from bisect import bisect_left
from functools import lru_cache

from msgspec.structs import replace

from chatshim.events import CallArguments, Event, Text


@lru_cache(maxsize=64)
def _tables(stops: tuple[str, ...]) -> tuple[list[str], frozenset[str], int]:
    return sorted(stops), frozenset(stop[0] for stop in stops), max(map(len, stops), default=0)


class Stops:
    """Finds stop strings in a text. With `only_at_end`, one counts only if the text ends with it."""

    def __init__(self, stops: tuple[str, ...], *, only_at_end: bool = False) -> None:
        self._only_at_end = only_at_end
        self._stops, self._initials, self._longest = _tables(stops)
        self.held = ""
        """The text that may be the start of a stop string. After a match, that string and all after it."""
        self.matched: str | None = None

    def feed(self, text: str) -> str:
        """Returns the text that is now certain to come before any stop string."""
        if not self.held and self._initials.isdisjoint(text):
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
                (at for at in places if text[at] in self._initials and self._begins_stop(text[at:])),
                len(text),
            )
        self.held = text[safe:]
        return text[:safe]

    def rest(self) -> str:
        """Returns the held text that turned out to be no stop string, once the text has ended."""
        return "" if self.matched is not None or self.held in self._stops else self.held

    def _begins_stop(self, text: str) -> bool:
        place = bisect_left(self._stops, text)
        return place < len(self._stops) and self._stops[place].startswith(text)


class AnswerStops(Stops):
    """Stop strings that match in a parsed reply's text and its calls' arguments, but not in its reasoning."""

    def __init__(self, stops: tuple[str, ...], keeps_match: bool) -> None:
        super().__init__(stops)
        self._keeps_match = keeps_match
        self._last: Text | CallArguments = Text("")

    def feed_events(self, events: list[Event]) -> list[Event]:
        """Returns the events that are now certain to come before any stop."""
        kept: list[Event] = []
        for event in events:
            if type(event) is not type(self._last):
                kept += self.release()
            if not isinstance(event, (Text, CallArguments)):
                kept.append(event)
                continue
            self._last, text = event, self.feed(event.text)
            if self.matched and self._keeps_match:
                text += self.matched
            if text:
                kept.append(replace(event, text=text))
            if self.matched:
                break
        return kept

    def release(self) -> list[Event]:
        """Returns the text that began like a stop string, once no more text can complete it."""
        if not (text := self.rest()):
            return []
        self.held = ""
        return [replace(self._last, text=text)]
