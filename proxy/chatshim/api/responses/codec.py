"""Encodes the response object, whole or as a stream of numbered events."""

import time
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from chatshim.api.body import Json
from chatshim.api.codec import Codec, to_json
from chatshim.api.responses import history
from chatshim.api.responses.builder import EventStream, OutputBuilder
from chatshim.api.responses.request import read_request
from chatshim.errors import ApiError
from chatshim.events import (
    CallArguments,
    CallStart,
    Event,
    Extra,
    Finish,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    Usage,
)


class ResponsesCodec(Codec):
    def __init__(self, past: history.StoredHistory, body: Json, defaults: Json) -> None:
        self._decoded = read_request(body, defaults, past)
        self.request = self._decoded.request
        self.id = history.new_response_id()
        self._created = int(time.time())
        self._stream = EventStream()
        self._output = OutputBuilder(self.id, self._decoded, self._stream)
        self._final = b""

    def record(self) -> bytes | None:
        """Returns the record to store, if any, once the reply has been encoded to its end."""
        items = self._decoded.to_store
        return None if items is None else history.record(items, self._final)

    def as_not_stored(self, encoded: bytes) -> bytes:
        """Returns the encoded end of the reply, amended to say `store: false`."""
        return encoded.replace(self._final, to_json(msgspec.json.decode(self._final) | {"store": False}))

    def whole(self, replies: list[Reply], usage: Usage) -> bytes:
        (reply,) = replies
        for event in _as_events(reply):
            self._output.add(event)
        return self._finish(usage)

    def chunks(self, choice: int, events: list[Event]) -> bytes:
        self._start_stream()
        for event in events:
            if isinstance(event, Extra) and "prompt_progress" in event.reply:
                progress = {"prompt_progress": event.reply["prompt_progress"]}
                self._stream.send("response.in_progress", {"response": self._response(), **progress})
            else:
                self._output.add(event)
        return self._stream.take()

    def end(self, usage: Usage) -> bytes:
        self._start_stream()
        response = Raw(self._finish(usage))
        self._stream.send(f"response.{self._output.status}", {"response": response, **self._output.timings})
        return self._stream.take()

    def fail(self, error: ApiError) -> bytes:
        """Some clients read the flat fields, some the nested error, and some only `response.failed`."""
        self._start_stream()
        nested = error.envelope()["error"]
        nested["code"] = error.code or nested["type"]
        flat = {key: nested[key] for key in ("code", "message", "param")}
        self._stream.send("error", {**flat, "error": nested})
        if item := self._output.open_item:
            item.status = "incomplete"
        failed = self._response("failed", error={"code": _failure_code(error), "message": error.message})
        self._stream.send("response.failed", {"response": failed})
        return self._stream.take()

    def _start_stream(self) -> None:
        if not self._stream.is_started:
            self._stream.is_started = True
            response = {"response": self._response()}
            self._stream.send("response.created", response)
            self._stream.send("response.in_progress", response)

    def _finish(self, usage: Usage) -> bytes:
        self._output.finish()
        ending: Json = {"completed_at": int(time.time())}
        if reason := self._output.incomplete_reason:
            ending = {"incomplete_details": {"reason": reason}}
        self._final = to_json(self._response(self._output.status, usage=_usage(usage), **ending))
        return self._final

    def _response(self, status: str = "in_progress", **ending: Any) -> Json:
        return {
            **self._output.extra,
            "id": self.id,
            "object": "response",
            "created_at": self._created,
            "status": status,
            "completed_at": None,
            "error": None,
            "incomplete_details": None,
            "output": [item.json() for item in self._output.items],
            **self._decoded.settings,
            "max_output_tokens": self.request.max_tokens,  # The model's cap is applied after decoding.
            **ending,
        }


def _as_events(reply: Reply) -> Iterator[Event]:
    """Yields a whole reply as events, with all its reasoning first, then its text, then its calls."""
    yield reply.extra
    yield Logprobs(reply.logprobs)
    if reasoning := reply.reasoning:
        yield Reasoning(reasoning)
    if text := reply.text:
        yield Text(text)
    for index, call in enumerate(reply.calls):
        yield CallStart(index, call.id, call.name)
        yield CallArguments(index, call.arguments)
    yield Finish(reply.reason or "stop")


def _failure_code(error: ApiError) -> str:
    """Returns one of the few codes that a response's error can have. Clients retry by them."""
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
