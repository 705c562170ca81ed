"""The items of a response. Each knows its own JSON, and the events that tell of it in a stream."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec

from chatshim.api.custom_tools import InputDecoder, custom_input
from chatshim.api.responses import encrypted_reasoning
from chatshim.api.responses.built_in_tools import BUILT_IN_TOOLS
from chatshim.api.responses.ids import item_id
from chatshim.api.responses.tools import Callee

Json = dict[str, Any]
Notice = tuple[str, Json]
"""An event's type after `response.`, and those of its fields that do not name the item."""


class OutputItem(ABC):
    prefix: str
    deltas: ClassVar[list[Notice]] = []
    """The events that each piece of text goes out in."""
    waits_until_whole = False
    """Whether a stream tells of it only once it is complete."""

    def __init__(self) -> None:
        self.id = ""
        self.pieces: list[str] = []
        self.status = "in_progress"

    @abstractmethod
    def json(self) -> Json:
        """The item as it stands."""

    def opening(self) -> list[Notice]:
        return []

    def delta_of(self, piece: str) -> str:
        """What a stream sends for the next piece."""
        return piece

    @abstractmethod
    def closing(self, item: Json) -> list[Notice]: ...

    def _head(self, kind: str) -> Json:
        return {"id": self.id, "type": kind, "status": self.status}


class MessageItem(OutputItem):
    prefix = "msg"
    deltas = [("output_text.delta", {"content_index": 0, "logprobs": []})]

    def __init__(self) -> None:
        super().__init__()
        self.logprobs: list[Json] = []

    def json(self) -> Json:
        content = [self._part()] if self.status != "in_progress" else []
        return {**self._head("message"), "role": "assistant", "content": content}

    def opening(self) -> list[Notice]:
        return [("content_part.added", {"content_index": 0, "part": self._part()})]

    def closing(self, item: Json) -> list[Notice]:
        part = item["content"][0]
        return [
            ("output_text.done", {"content_index": 0, "text": part["text"], "logprobs": self.logprobs}),
            ("content_part.done", {"content_index": 0, "part": part}),
        ]

    def _part(self) -> Json:
        text = "".join(self.pieces)
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": self.logprobs}


class ReasoningItem(OutputItem):
    """Some clients read only `summary` and others only `content`, so the text is in both."""

    prefix = "rs"
    deltas = [
        ("reasoning_summary_text.delta", {"summary_index": 0}),
        ("reasoning_text.delta", {"content_index": 0}),
    ]

    def __init__(self, packed: bool) -> None:
        super().__init__()
        self._packed = packed

    def json(self) -> Json:
        item = {**self._head("reasoning"), "summary": [], "content": []}
        if text := "".join(self.pieces):
            item["summary"] = [{"type": "summary_text", "text": text}]
            item["content"] = [{"type": "reasoning_text", "text": text}]
            if self._packed:
                item["encrypted_content"] = encrypted_reasoning.pack(text)
        return item

    def opening(self) -> list[Notice]:
        return self._parts("added", "")

    def closing(self, item: Json) -> list[Notice]:
        text = "".join(self.pieces)
        return [
            ("reasoning_summary_text.done", {"summary_index": 0, "text": text}),
            ("reasoning_text.done", {"content_index": 0, "text": text}),
            *self._parts("done", text),
        ]

    def _parts(self, stage: str, text: str) -> list[Notice]:
        summary, content = {"type": "summary_text", "text": text}, {"type": "reasoning_text", "text": text}
        return [
            (f"reasoning_summary_part.{stage}", {"summary_index": 0, "part": summary}),
            (f"content_part.{stage}", {"content_index": 0, "part": content}),
        ]


class _Call(OutputItem):
    def __init__(self, call_id: str, callee: Callee) -> None:
        super().__init__()
        self._fields = {"call_id": call_id, "name": callee.name}
        if callee.namespace:
            self._fields["namespace"] = callee.namespace


class _FunctionCall(_Call):
    prefix = "fc"
    deltas = [("function_call_arguments.delta", {})]

    def json(self) -> Json:
        return {**self._head("function_call"), **self._fields, "arguments": "".join(self.pieces)}

    def closing(self, item: Json) -> list[Notice]:
        return [("function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]})]


class _CustomCall(_Call):
    prefix = "ctc"
    deltas = [("custom_tool_call_input.delta", {})]

    def __init__(self, call_id: str, callee: Callee) -> None:
        super().__init__(call_id, callee)
        self._decoder = InputDecoder()

    def json(self) -> Json:
        return {**self._head("custom_tool_call"), **self._fields, "input": custom_input("".join(self.pieces))}

    def delta_of(self, piece: str) -> str:
        return self._decoder.feed(piece)

    def closing(self, item: Json) -> list[Notice]:
        rest = self._decoder.finish()
        last_delta = [("custom_tool_call_input.delta", {"delta": rest})] if rest else []
        return [*last_delta, ("custom_tool_call_input.done", {"input": item["input"]})]


class _BuiltInCall(_FunctionCall):
    """With arguments that are cut or unreadable it stays a function call, so that no client runs a guess."""

    deltas = []
    waits_until_whole = True

    def __init__(self, call_id: str, callee: Callee) -> None:
        super().__init__(call_id, callee)
        self._tool = BUILT_IN_TOOLS[callee.type]
        self.prefix = self._tool.prefix

    def json(self) -> Json:
        try:
            fields = self._tool.call_fields(msgspec.json.decode("".join(self.pieces), type=Json))
        except msgspec.DecodeError:
            return super().json()
        # Whole arguments make a whole call, even if the reply was cut right after them.
        head = self._head(f"{self._tool.name}_call") | {"status": "completed"}
        return {**head, "call_id": self._fields["call_id"], **fields}

    def closing(self, item: Json) -> list[Notice]:
        return super().closing(item) if item["type"] == "function_call" else []


def call_item(call_id: str, callee: Callee) -> OutputItem:
    kind = {"function": _FunctionCall, "custom": _CustomCall}.get(callee.type, _BuiltInCall)
    return kind(call_id, callee)


def append(items: list[OutputItem], item: OutputItem, response_id: str) -> None:
    item.id = item_id(item.prefix, response_id, len(items))
    items.append(item)
