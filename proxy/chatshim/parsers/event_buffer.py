"""Where parsers put what they have read, until it is collected as events."""

from chatshim.events import CallArguments, CallStart, Event, Reasoning, Text
from chatshim.templates.call_ids import new_call_id


class EventBuffer:
    __slots__ = ("_calls", "_events", "_kind", "_pieces")

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._kind: type[Text | Reasoning | CallArguments] = Text
        self._pieces: list[str] = []
        self._calls = 0

    def text(self, text: str) -> None:
        self._add(Text, text)

    def reasoning(self, text: str) -> None:
        self._add(Reasoning, text)

    def arguments(self, text: str) -> None:
        self._add(CallArguments, text)

    def start_call(self, name: str, own_id: str) -> None:
        self._flush()
        self._events.append(CallStart(self._calls, new_call_id(own_id), name))
        self._calls += 1

    def collect(self) -> list[Event]:
        self._flush()
        events, self._events = self._events, []
        return events

    def _add(self, kind: type[Text | Reasoning | CallArguments], text: str) -> None:
        if text:
            if kind is not self._kind:
                self._flush()
                self._kind = kind
            self._pieces.append(text)

    def _flush(self) -> None:
        if self._pieces:
            text, kind = "".join(self._pieces), self._kind
            self._pieces.clear()
            self._events.append(
                kind(self._calls - 1, text) if issubclass(kind, CallArguments) else kind(text)
            )
