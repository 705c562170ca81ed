"""Assembles a response's output items from events, for whole and streamed replies alike."""

from typing import TypeVar

from chatshim.api.body import Json
from chatshim.api.chat import token_logprobs
from chatshim.api.codec import sse_event
from chatshim.api.responses.history import item_id
from chatshim.api.responses.output import (
    CallItem,
    ItemEvent,
    MessageItem,
    OutputItem,
    ReasoningItem,
    call_item,
)
from chatshim.api.responses.request import ResponsesRequest
from chatshim.events import CallArguments, CallStart, Event, Extra, Finish, Logprobs, Reasoning, Text

T = TypeVar("T", bound=OutputItem)

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


class EventStream:
    """Numbers and encodes a stream's events. A whole reply never starts it."""

    def __init__(self) -> None:
        self.is_started = False
        self._count = 0
        self._unsent: list[bytes] = []

    def send(self, kind: str, fields: Json) -> None:
        self._unsent.append(sse_event({"type": kind, **fields, "sequence_number": self._count}, kind))
        self._count += 1

    def take(self) -> bytes:
        """Returns the events since the last call."""
        unsent, self._unsent = self._unsent, []
        return b"".join(unsent)


class OutputBuilder:
    """Builds the items and, if the stream is started, reports each step on it."""

    def __init__(self, response_id: str, decoded: ResponsesRequest, stream: EventStream) -> None:
        self._response_id = response_id
        self._decoded = decoded
        self._stream = stream
        self._calls: dict[int, CallItem] = {}
        self._pending_logprobs: list[Json] = []
        self.items: list[OutputItem] = []
        self.open_item: OutputItem | None = None
        self.incomplete_reason: str | None = None
        self.extra: Json = {}
        """Fields of the server's reply that are only forwarded."""

    @property
    def status(self) -> str:
        return "incomplete" if self.incomplete_reason else "completed"

    @property
    def timings(self) -> Json:
        """llama.cpp's latest timings, which go with each delta and with the last event."""
        return {"timings": self.extra["timings"]} if self.extra.get("timings") else {}

    def add(self, event: Event) -> None:
        item = self.open_item
        match event:
            case Text(text):
                if not isinstance(item, MessageItem):
                    item = self._open(MessageItem())
                logprobs, self._pending_logprobs = self._pending_logprobs, []
                self._send_deltas(item, item.add(text, logprobs))
            case Reasoning(text):
                if not isinstance(item, ReasoningItem):
                    item = self._open(ReasoningItem(self._decoded.encrypts_reasoning))
                self._send_deltas(item, item.add(text))
            case CallStart(index, call_id, name):
                self._calls[index] = self._open(call_item(call_id, self._decoded.toolbox.callee(name)))
            case CallArguments(index, text):
                self._send_deltas(self._calls[index], self._calls[index].add(text))
            case Logprobs(entries):
                self._pending_logprobs += token_logprobs(entries, self._decoded.request.logprobs or 0)
            case Extra(fields):
                self.extra |= fields
            case Finish(reason):
                self.incomplete_reason = _INCOMPLETE_REASONS.get(reason)

    def finish(self) -> None:
        # Clients look for a message or a call, unless the model was cut off while reasoning.
        lacks_answer = all(isinstance(item, ReasoningItem) for item in self.items)
        if not self.items or (lacks_answer and not self.incomplete_reason):
            self._open(MessageItem())
        if isinstance(self.open_item, MessageItem):
            self.open_item.logprobs += self._pending_logprobs
        self._close(self.status)

    def _open(self, item: T) -> T:
        self._close("completed")
        item.index = len(self.items)
        item.id = item_id(item.prefix, self._response_id, item.index)
        self.items.append(item)
        self.open_item = item
        if self._stream.is_started and item.is_streamed:
            self._send_opening(item)
        return item

    def _close(self, status: str) -> None:
        if item := self.open_item:
            item.status, self.open_item = status, None
            if self._stream.is_started:
                self._send_closing(item)

    def _send_opening(self, item: OutputItem) -> None:
        added = item.json() | {"status": "in_progress"}
        self._stream.send("response.output_item.added", {"output_index": item.index, "item": added})
        self._send(item, item.opening())

    def _send_deltas(self, item: OutputItem, events: list[ItemEvent]) -> None:
        if self._stream.is_started and item is self.open_item:
            self._send(item, events, **self.timings)

    def _send_closing(self, item: OutputItem) -> None:
        if not item.is_streamed:
            self._send_opening(item)
        self._send(item, item.closing())
        self._stream.send("response.output_item.done", {"output_index": item.index, "item": item.json()})

    def _send(self, item: OutputItem, events: list[ItemEvent], **extra: object) -> None:
        for kind, fields in events:
            self._stream.send(
                f"response.{kind}", {"item_id": item.id, "output_index": item.index, **fields, **extra}
            )
