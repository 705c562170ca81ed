"""The types of output item. Each gives its own JSON, and the stream events that describe it."""

from abc import ABC, abstractmethod

import msgspec

from chatshim.api import encrypted_reasoning
from chatshim.api.body import Json
from chatshim.api.custom_tools import InputDecoder, custom_input
from chatshim.api.responses.built_in_tools import BUILT_IN_TOOLS
from chatshim.api.responses.tools import Callee

ItemEvent = tuple[str, Json]
"""An event's type after `response.`, and those of its fields that do not name the item."""


class OutputItem(ABC):
    prefix: str
    """What the item's id starts with."""
    is_streamed = True
    """If false, a stream announces the item only once it is complete."""

    def __init__(self) -> None:
        self.id = ""
        self.index = 0
        self.status = "in_progress"
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    @abstractmethod
    def json(self) -> Json: ...

    def opening(self) -> list[ItemEvent]:
        """Returns the events that follow `output_item.added`."""
        return []

    @abstractmethod
    def closing(self) -> list[ItemEvent]:
        """Returns the events that precede `output_item.done`."""

    def _head(self, kind: str) -> Json:
        return {"id": self.id, "type": kind, "status": self.status}


class MessageItem(OutputItem):
    prefix = "msg"

    def __init__(self) -> None:
        super().__init__()
        self.logprobs: list[Json] = []

    def json(self) -> Json:
        content = [self._part()] if self.status != "in_progress" else []
        return {**self._head("message"), "role": "assistant", "content": content}

    def opening(self) -> list[ItemEvent]:
        return [("content_part.added", {"content_index": 0, "part": self._part()})]

    def add(self, piece: str, logprobs: list[Json]) -> list[ItemEvent]:
        self._pieces.append(piece)
        self.logprobs += logprobs
        return [("output_text.delta", {"content_index": 0, "delta": piece, "logprobs": logprobs})]

    def closing(self) -> list[ItemEvent]:
        return [
            ("output_text.done", {"content_index": 0, "text": self.text, "logprobs": self.logprobs}),
            ("content_part.done", {"content_index": 0, "part": self._part()}),
        ]

    def _part(self) -> Json:
        return {"type": "output_text", "text": self.text, "annotations": [], "logprobs": self.logprobs}


class ReasoningItem(OutputItem):
    """Holds the reasoning in both `summary` and `content`, since some clients read only one of them."""

    prefix = "rs"

    def __init__(self, is_encrypted: bool) -> None:
        super().__init__()
        self._is_encrypted = is_encrypted

    def json(self) -> Json:
        item = {**self._head("reasoning"), "summary": [], "content": []}
        if text := self.text:
            item["summary"] = [{"type": "summary_text", "text": text}]
            item["content"] = [{"type": "reasoning_text", "text": text}]
            if self._is_encrypted:
                item["encrypted_content"] = encrypted_reasoning.pack(text)
        return item

    def opening(self) -> list[ItemEvent]:
        return self._part_events("added")

    def add(self, piece: str) -> list[ItemEvent]:
        self._pieces.append(piece)
        return self._text_events("delta", {"delta": piece})

    def closing(self) -> list[ItemEvent]:
        return self._text_events("done", {"text": self.text}) + self._part_events("done")

    def _text_events(self, stage: str, fields: Json) -> list[ItemEvent]:
        return [
            (f"reasoning_summary_text.{stage}", {"summary_index": 0, **fields}),
            (f"reasoning_text.{stage}", {"content_index": 0, **fields}),
        ]

    def _part_events(self, stage: str) -> list[ItemEvent]:
        summary, content = ({"type": kind, "text": self.text} for kind in ("summary_text", "reasoning_text"))
        return [
            (f"reasoning_summary_part.{stage}", {"summary_index": 0, "part": summary}),
            (f"content_part.{stage}", {"content_index": 0, "part": content}),
        ]


class CallItem(OutputItem):
    """A call of a function. Subclasses are the calls of other types of tool."""

    prefix = "fc"

    def __init__(self, call_id: str, callee: Callee) -> None:
        super().__init__()
        self._fields = {"call_id": call_id, "name": callee.name}
        if callee.namespace:
            self._fields["namespace"] = callee.namespace

    def json(self) -> Json:
        return {**self._head("function_call"), **self._fields, "arguments": self.text}

    def add(self, piece: str) -> list[ItemEvent]:
        self._pieces.append(piece)
        return [("function_call_arguments.delta", {"delta": piece})] if piece and self.is_streamed else []

    def closing(self) -> list[ItemEvent]:
        return [("function_call_arguments.done", {"name": self._fields["name"], "arguments": self.text})]


class _CustomCallItem(CallItem):
    prefix = "ctc"

    def __init__(self, call_id: str, callee: Callee) -> None:
        super().__init__(call_id, callee)
        self._decoder = InputDecoder()

    def json(self) -> Json:
        return {**self._head("custom_tool_call"), **self._fields, "input": custom_input(self.text)}

    def add(self, piece: str) -> list[ItemEvent]:
        self._pieces.append(piece)
        return self._delta(self._decoder.feed(piece))

    def closing(self) -> list[ItemEvent]:
        done = ("custom_tool_call_input.done", {"input": custom_input(self.text)})
        return [*self._delta(self._decoder.finish()), done]

    def _delta(self, text: str) -> list[ItemEvent]:
        return [("custom_tool_call_input.delta", {"delta": text})] if text else []


class _BuiltInCallItem(CallItem):
    """A built-in tool's call. If its arguments are unreadable it stays a function call, and is not run."""

    is_streamed = False

    def __init__(self, call_id: str, callee: Callee) -> None:
        super().__init__(call_id, callee)
        self._tool = BUILT_IN_TOOLS[callee.type]
        self.prefix = self._tool.prefix

    def json(self) -> Json:
        try:
            fields = self._tool.call_fields(msgspec.json.decode(self.text, type=Json))
        except msgspec.DecodeError:
            return super().json()
        # Whole arguments make a whole call, even if the reply was cut right after them.
        head = self._head(f"{self._tool.name}_call") | {"status": "completed"}
        return {**head, "call_id": self._fields["call_id"], **fields}

    def closing(self) -> list[ItemEvent]:
        return super().closing() if self.json()["type"] == "function_call" else []


def call_item(call_id: str, callee: Callee) -> CallItem:
    kind = {"function": CallItem, "custom": _CustomCallItem}.get(callee.type, _BuiltInCallItem)
    return kind(call_id, callee)
