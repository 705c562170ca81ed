"""The OpenAI-style chat route, which all three servers have."""

import math
import sys
import uuid
from collections.abc import Callable
from typing import Any

from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.client import Json
from chatshim.backends.http.errors import malformed_reply
from chatshim.events import (
    CallArguments,
    CallStart,
    Event,
    FinishReason,
    Logprob,
    Logprobs,
    Reasoning,
    Text,
    Usage,
)
from chatshim.plan import Plan, ServerChat
from chatshim.request import Message

OWNED = frozenset(
    {"id", "object", "created", "model", "choices", "usage"}
    | {"index", "text", "delta", "message", "logprobs", "finish_reason"}
)
_REASONS: dict[str, FinishReason] = {
    "stop": "stop",
    "eos_token": "stop",
    "stop_sequence": "stop",
    "length": "length",
    "repetition": "length",
    "tool_calls": "tool_calls",
    "content_filter": "content_filter",
}


def chat_body(plan: Plan, chat: ServerChat) -> Json:
    """The part of the body that is the same on every server."""
    request = plan.request
    body: Json = {"messages": [_message(message) for message in chat.messages], "stream": True}
    body["stream_options"] = {"include_usage": True}
    if chat.tools:
        body["tools"] = [{"type": "function", "function": tool.function} for tool in chat.tools]
        forced = {"type": "function", "function": {"name": request.forced_tool}}
        body["tool_choice"] = forced if request.forced_tool else request.tool_choice
        body["parallel_tool_calls"] = request.parallel_tool_calls
    if chat.variables:
        body["chat_template_kwargs"] = chat.variables
    if not chat.continue_final and not chat.add_generation_prompt:
        body["add_generation_prompt"] = False
    if request.max_tokens is not None:
        body["max_tokens"] = request.max_tokens
    if request.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": max(request.logprobs, 1)}
    if request.reasoning_effort:
        body["reasoning_effort"] = request.reasoning_effort
    return body


def _message(message: Message) -> Json:
    fields: Json = {"role": message.role, "content": message.parts or message.content}
    if message.name:
        fields["name"] = message.name
    if message.reasoning:
        fields["reasoning_content"] = fields["reasoning"] = message.reasoning
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments or "{}"},
            }
            for call in message.tool_calls
        ]
    return {**message.extra, **fields} if message.extra else fields


def finish_reason(name: str) -> FinishReason:
    if name not in _REASONS:
        raise malformed_reply(f"ended with the finish reason {name!r}")
    return _REASONS[name]


def read_usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details")
    cached = details.get("cached_tokens") if details else 0
    details = usage.get("completion_tokens_details")
    reasoning = details.get("reasoning_tokens") if details else 0
    return Usage(int(usage["prompt_tokens"]), int(usage["completion_tokens"]), cached or 0, reasoning or 0)


def read_logprob(entry: Json) -> Logprob:
    """Under `post_sampling_probs`, llama.cpp gives probabilities in place of their logarithms."""
    top = [read_logprob(other) for other in entry.get("top_logprobs") or entry.get("top_probs") or ()]
    logprob = math.log(max(entry["prob"], sys.float_info.min)) if "prob" in entry else entry["logprob"]
    return Logprob(entry["token"], logprob, entry.get("bytes"), top)


class ChatDecoder(ResponseDecoder):
    def __init__(self, plan: Plan, emit: Callable[[Event], None]) -> None:
        super().__init__(plan, emit)
        self.calls: dict[int, int] = {}
        """Our index of each of the server's."""

    def read(self, payload: Json) -> None:
        choice = payload["choices"][0] if payload["choices"] else {}
        self.forward(payload, choice, OWNED)
        delta = choice.get("delta") or choice.get("message") or {}
        if reason := choice.get("finish_reason"):
            self.reason = finish_reason(reason)
        if choice.get("logprobs") and (entries := choice["logprobs"].get("content")):
            self._score([read_logprob(entry) for entry in entries], delta)
        reasoning, content = delta.get("reasoning_content") or delta.get("reasoning"), delta.get("content")
        self.count(payload, has_token=bool(reasoning or content or delta.get("tool_calls")))
        if reasoning:
            self.emit(Reasoning(reasoning))
        if content:
            self.content(content)
        for place, call in enumerate(delta.get("tool_calls") or ()):
            self._call(call.get("index", place), call)

    def count(self, payload: Json, *, has_token: bool) -> None:
        """Updates the usage from a chunk, before its text is emitted."""
        if usage := payload.get("usage"):
            self.usage = read_usage(usage)
        elif has_token:
            self.usage.completion += 1

    def content(self, text: str) -> None:
        self.emit(Text(text))

    def _score(self, scores: list[Logprob], delta: Json) -> None:
        """The token that ends a reply is no part of it, though the servers list it."""
        last = scores[-1].token
        if (not (delta.get("content") or "").endswith(last) and self.reason == "stop") or not (
            last or scores[-1].bytes
        ):
            scores.pop()
        if scores:
            self.emit(Logprobs(scores))

    def _call(self, key: int, call: dict[str, Any]) -> None:
        function = call.get("function") or {}
        if key not in self.calls:
            self.calls[key] = len(self.calls)
            given = call.get("id") or ""
            call_id = given if len(given) > 4 else f"call_{uuid.uuid4().hex[:24]}"
            self.emit(CallStart(self.calls[key], call_id, function["name"]))
        if arguments := function.get("arguments"):
            self.emit(CallArguments(self.calls[key], arguments))
