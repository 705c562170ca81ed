"""A Responses exchange: events to the response object, whole or streamed."""

import time
from typing import Any

import msgspec
from msgspec import Raw

from chatshim.api.chat import token_logprobs
from chatshim.api.codec import Codec, to_json
from chatshim.api.responses import history
from chatshim.api.responses.ids import new_response_id
from chatshim.api.responses.output import Json, MessageItem, OutputItem, ReasoningItem, append, call_item
from chatshim.api.responses.request import read_request
from chatshim.api.responses.stream import EventStream
from chatshim.errors import ApiError
from chatshim.events import (
    CallArguments,
    CallStart,
    Event,
    Extra,
    Finish,
    Logprob,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    Usage,
)

_CUT_BY = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ResponsesCodec(Codec):
    def __init__(self, past: history.StoredHistory, body: dict[str, Any], defaults: dict[str, Any]) -> None:
        self._asked = read_request(body, defaults, past)
        self.request = self._asked.request
        self.id = new_response_id()
        self._created = int(time.time())
        self._items: list[OutputItem] = []
        self._stream: EventStream | None = None
        self._calls: dict[int, OutputItem] = {}
        self._scores: list[Logprob] = []
        self._extra: Json = {}
        self._cut_by: str | None = None
        self._final = b""

    def record(self) -> bytes | None:
        """What to keep, once the reply has been encoded to its end."""
        items = self._asked.to_store
        return None if items is None else history.record(items, self._final)

    def as_not_stored(self, encoded: bytes) -> bytes:
        """The encoded end of the reply, amended to say `store: false`."""
        return encoded.replace(self._final, to_json(msgspec.json.decode(self._final) | {"store": False}))

    def whole(self, replies: list[Reply], usage: Usage) -> bytes:
        (reply,) = replies
        self._extra, self._cut_by = reply.extra.reply, _CUT_BY.get(reply.reason or "")
        if reasoning := reply.reasoning:
            self._add_whole(ReasoningItem(self._asked.packs_thoughts), reasoning)
        calls = reply.calls
        if (text := reply.text) or (not calls and self._lacks_answer()):
            answer = MessageItem()
            answer.logprobs = self._scored(reply.logprobs)
            self._add_whole(answer, text)
        for call in calls:
            self._add_whole(call_item(call.id, self._asked.toolbox.callee(call.name)), call.arguments)
        self._items[-1].status = self._status
        return self._finish(usage)

    def chunks(self, choice: int, events: list[Event]) -> bytes:
        stream = self._stream or self._begin()
        for event in events:
            item = stream.item
            if type(event) is Text and type(item) is MessageItem and not self._scores:
                item.pieces.append(event.text)
                stream.delta(event.text)
            else:
                self._add(event, stream)
        return stream.take()

    def end(self, usage: Usage) -> bytes:
        stream = self._stream or self._begin()
        if self._lacks_answer():
            self._open(MessageItem(), stream)
        if type(stream.item) is MessageItem:
            stream.item.logprobs += self._scored(self._scores)
        stream.close(self._status)
        timings = {"timings": stream.timings} if stream.timings else {}
        stream.send(f"response.{self._status}", {"response": Raw(self._finish(usage)), **timings})
        return stream.take()

    def fail(self, error: ApiError) -> bytes:
        """Some clients read the flat fields, some the nested error, and some only `response.failed`."""
        stream = self._stream or self._begin()
        nested = error.envelope()["error"]
        nested["code"] = error.code or nested["type"]
        flat = {key: nested[key] for key in ("code", "message", "param")}
        stream.send("error", {**flat, "error": nested})
        if stream.item:
            stream.item.status = "incomplete"
        failed = self._response("failed", error={"code": _failure_code(error), "message": error.message})
        stream.send("response.failed", {"response": failed})
        return stream.take()

    def _add_whole(self, item: OutputItem, text: str) -> None:
        item.pieces, item.status = [text], "completed"
        append(self._items, item, self.id)

    def _begin(self) -> EventStream:
        stream = self._stream = EventStream()
        response = {"response": Raw(to_json(self._response("in_progress")))}
        stream.send("response.created", response)
        stream.send("response.in_progress", response)
        return stream

    def _add(self, event: Event, stream: EventStream) -> None:
        item = stream.item
        match event:
            case Reasoning(text):
                if type(item) is not ReasoningItem:
                    item = self._open(ReasoningItem(self._asked.packs_thoughts), stream)
                item.pieces.append(text)
                stream.delta(text)
            case CallArguments(index, text):
                self._calls[index].pieces.append(text)
                if self._calls[index] is item and (delta := item.delta_of(text)):
                    stream.delta(delta)
            case Text(text):
                if type(item) is not MessageItem:
                    item = MessageItem()
                    self._open(item, stream)
                scores, self._scores = self._scored(self._scores), []
                item.pieces.append(text)
                item.logprobs += scores
                stream.tell(
                    [(kind, {**base, "delta": text, "logprobs": scores}) for kind, base in item.deltas]
                )
            case CallStart(index, call_id, name):
                self._calls[index] = self._open(call_item(call_id, self._asked.toolbox.callee(name)), stream)
            case Logprobs(logprobs):
                self._scores += logprobs
            case Extra({"prompt_progress": progress}):
                fields = {"response": self._response("in_progress"), "prompt_progress": progress}
                stream.send("response.in_progress", fields)
            case Extra(reply):
                self._extra |= reply
                stream.timings = self._extra.get("timings")
            case Finish(reason):
                self._cut_by = _CUT_BY.get(reason)

    def _open(self, item: OutputItem, stream: EventStream) -> OutputItem:
        stream.close("completed")
        append(self._items, item, self.id)
        stream.open(item, len(self._items) - 1)
        return item

    def _lacks_answer(self) -> bool:
        """Clients look for a message or a call, unless the model was cut off in its thoughts."""
        return not self._items or (
            not self._cut_by and all(type(item) is ReasoningItem for item in self._items)
        )

    def _scored(self, logprobs: list[Logprob]) -> list[Json]:
        return token_logprobs(logprobs, self.request.logprobs or 0)

    @property
    def _status(self) -> str:
        return "incomplete" if self._cut_by else "completed"

    def _finish(self, usage: Usage) -> bytes:
        ending: Json = {"completed_at": int(time.time())}
        if self._cut_by:
            ending = {"incomplete_details": {"reason": self._cut_by}}
        self._final = to_json(self._response(self._status, usage=_usage(usage), **ending))
        return self._final

    def _response(self, status: str, **ending: Any) -> Json:
        return {
            **self._extra,
            "id": self.id,
            "object": "response",
            "created_at": self._created,
            "status": status,
            "completed_at": None,
            "error": None,
            "incomplete_details": None,
            "output": [item.json() for item in self._items],
            **self._asked.settings,
            **ending,
        }


def _failure_code(error: ApiError) -> str:
    """A response's own error has only a few codes, by which clients decide whether to retry."""
    if error.status == 429:
        return "rate_limit_exceeded"
    return "server_error" if error.status >= 500 else "invalid_prompt"


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
