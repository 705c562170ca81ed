"""Encodes the message object, whole or as a stream of content blocks."""

import random
from typing import Any

import pydantic_core

from chatshim.api import encrypted_reasoning
from chatshim.api.body import Json
from chatshim.api.codec import Codec, sse_event, to_json
from chatshim.api.messages.errors import error_envelope
from chatshim.api.messages.request import read_request
from chatshim.errors import ApiError
from chatshim.events import (
    CallArguments,
    CallStart,
    Event,
    Finish,
    PromptUsage,
    Reasoning,
    Reply,
    Text,
    Usage,
)

SIGNATURE = "chatshim"
"""Nothing checks a thinking block's signature, but clients send back only the blocks that have one."""

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_EMPTY_TEXT = {"type": "text", "text": ""}
_EMPTY_THINKING = {"type": "thinking", "thinking": "", "signature": ""}


class MessagesCodec(Codec):
    def __init__(self, body: Json, defaults: Json) -> None:
        self._decoded = read_request(body, defaults)
        self.request = self._decoded.request
        self._id = f"msg_{random.getrandbits(96):024x}"
        self._finish = Finish("stop")
        self._index = -1
        """The index of the stream's latest block."""
        self._open_type = ""
        self._call_indexes: dict[int, int] = {}
        """The index of each call's block."""
        self._omitted_thinking: list[str] = []

    def whole(self, replies: list[Reply], usage: Usage) -> bytes:
        (reply,) = replies
        content = [] if self._decoded.only_fills_cache else self._content(reply)
        ending = _ending(Finish(reply.reason or "stop", reply.met_stop))
        return to_json(self._message(content, usage) | ending)

    def chunks(self, choice: int, events: list[Event]) -> bytes:
        encoded = []
        for event in events:
            if type(event) is PromptUsage:
                encoded.append(_event("message_start", message=self._message([], event.usage)))
            elif type(event) is Finish:
                self._finish = event
            elif not self._decoded.only_fills_cache:
                encoded.append(self._encode(event))
        return b"".join(encoded)

    def end(self, usage: Usage) -> bytes:
        lacks_content = self._index < 0 and not self._decoded.only_fills_cache
        return (
            (self._open(_EMPTY_TEXT) if lacks_content else b"")
            + self._close()
            + _event("message_delta", delta=_ending(self._finish), usage=_usage(usage))
            + _event("message_stop")
        )

    def fail(self, error: ApiError) -> bytes:
        return sse_event(error_envelope(error), "error")

    def _message(self, content: list[Json], usage: Usage) -> Json:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self.request.model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(usage),
        }

    def _content(self, reply: Reply) -> list[Json]:
        blocks: list[Json] = []
        if reasoning := reply.reasoning:
            shown = "" if self._decoded.omits_thinking else reasoning
            blocks.append({"type": "thinking", "thinking": shown, "signature": self._signature(reasoning)})
        if text := reply.text:
            blocks.append({"type": "text", "text": text})
        blocks += [_tool_use(call.id, call.name, _input(call.arguments)) for call in reply.calls]
        return blocks or [_EMPTY_TEXT]

    def _signature(self, reasoning: str) -> str:
        return encrypted_reasoning.pack(reasoning) if self._decoded.omits_thinking else SIGNATURE

    def _encode(self, event: Event) -> bytes:
        match event:
            case Text(text):
                opening = b"" if self._open_type == "text" else self._open(_EMPTY_TEXT)
                return opening + _delta(self._index, {"type": "text_delta", "text": text})
            case Reasoning(text):
                opening = b"" if self._open_type == "thinking" else self._open(_EMPTY_THINKING)
                if self._decoded.omits_thinking:
                    self._omitted_thinking.append(text)
                    return opening
                return opening + _delta(self._index, {"type": "thinking_delta", "thinking": text})
            case CallStart(index, call_id, name):
                opening = self._open(_tool_use(call_id, name, {}))
                self._call_indexes[index] = self._index
                return opening
            case CallArguments(index, text):
                return _delta(self._call_indexes[index], {"type": "input_json_delta", "partial_json": text})
        return b""

    def _open(self, block: Json) -> bytes:
        closing = self._close()
        self._index += 1
        self._open_type = block["type"]
        return closing + _event("content_block_start", index=self._index, content_block=block)

    def _close(self) -> bytes:
        stop = _event("content_block_stop", index=self._index) if self._open_type else b""
        if self._open_type != "thinking":
            return stop
        signature = self._signature("".join(self._omitted_thinking))
        self._omitted_thinking.clear()
        return _delta(self._index, {"type": "signature_delta", "signature": signature}) + stop


def _event(kind: str, **fields: Any) -> bytes:
    return sse_event({"type": kind, **fields}, kind)


def _delta(index: int, delta: Json) -> bytes:
    return sse_event({"type": "content_block_delta", "index": index, "delta": delta}, "content_block_delta")


def _tool_use(call_id: str, name: str, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _input(arguments: str) -> Json:
    """Returns a call's arguments as an object. Of a call that was cut off, it has those that are complete."""
    try:
        value = pydantic_core.from_json(arguments, allow_partial=True)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _ending(finish: Finish) -> Json:
    if finish.reason == "stop" and finish.stop:
        return {"stop_reason": "stop_sequence", "stop_sequence": finish.stop}
    return {"stop_reason": _STOP_REASONS[finish.reason], "stop_sequence": None}


def _usage(usage: Usage) -> Json:
    """In this API, `input_tokens` leaves out those that were read from the cache."""
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.completion,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    }
