"""Collects what the parsers have read, and joins adjacent pieces of one kind into one event."""

from chatshim.events import CallArguments, CallStart, Event, Reasoning, Text
from chatshim.templates.call_ids import new_call_id


class EventBuffer:
    def __init__(self) -> None:
        self._events: list[Event] = []
        self._kind: type[Text | Reasoning | CallArguments] = Text
        self._pieces: list[str] = []
        self._call_index = -1

    def add(self, kind: type[Text | Reasoning | CallArguments], text: str) -> None:
        if text:
            if kind is not self._kind:
                self._flush()
                self._kind = kind
            self._pieces.append(text)

    def text(self, text: str) -> None:
        self.add(Text, text)

    def arguments(self, text: str) -> None:
        self.add(CallArguments, text)

    def start_call(self, name: str, written_id: str) -> None:
        self._flush()
        self._call_index += 1
        self._events.append(CallStart(self._call_index, new_call_id(written_id), name))

    def collect(self) -> list[Event]:
        self._flush()
        events, self._events = self._events, []
        return events

    def _flush(self) -> None:
        if self._pieces:
            text, kind = "".join(self._pieces), self._kind
            self._pieces.clear()
            event = kind(self._call_index, text) if issubclass(kind, CallArguments) else kind(text)
            self._events.append(event)
