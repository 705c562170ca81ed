"""Where parsers put what they have read, until it is collected as events."""

import secrets

from chatshim.events import CallArguments, CallStart, Event, Reasoning, Text


class Transcript:
    __slots__ = ("_events", "_ids", "_kind", "_pieces", "unfinished")

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._kind: type[Text | Reasoning | CallArguments] = Text
        self._pieces: list[str] = []
        self._ids: set[str] = set()
        self.unfinished = False

    def text(self, text: str) -> None:
        self._add(Text, text)

    def reasoning(self, text: str) -> None:
        self._add(Reasoning, text)

    def arguments(self, text: str) -> None:
        self._add(CallArguments, text)

    def start_call(self, name: str, call_id: str = "") -> None:
        self._flush()
        if not call_id or call_id in self._ids:
            call_id = f"call_{secrets.token_hex(12)}"
        self._events.append(CallStart(len(self._ids), call_id, name))
        self._ids.add(call_id)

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
                kind(len(self._ids) - 1, text) if issubclass(kind, CallArguments) else kind(text)
            )
