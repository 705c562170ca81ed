"""Requests to a server's OpenAI-style chat route, and the decoder of its replies."""

import uuid

from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.client import Json
from chatshim.events import CallArguments, CallStart, Logprob, Logprobs, Reasoning, Text, Usage
from chatshim.plan import Plan, ServerChat
from chatshim.request import Message

OWNED = frozenset(
    {"id", "object", "created", "model", "choices", "usage"}
    | {"index", "text", "delta", "message", "logprobs", "finish_reason"}
)
"""The fields of a reply that chatshim writes itself. The rest are forwarded."""


def chat_body(plan: Plan, chat: ServerChat) -> Json:
    """Returns the part of the body that is the same on every server."""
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


def read_usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details")
    cached = details.get("cached_tokens") if details else 0
    details = usage.get("completion_tokens_details")
    reasoning = details.get("reasoning_tokens") if details else 0
    return Usage(int(usage["prompt_tokens"]), int(usage["completion_tokens"]), cached or 0, reasoning or 0)


class ChatDecoder(ResponseDecoder):
    """Decodes OpenAI's chat chunks. A server with quirks overrides the public methods."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.calls: dict[int, int] = {}
        """Maps the server's index of each call to ours."""

    def read(self, payload: Json) -> None:
        choice = payload["choices"][0] if payload["choices"] else {}
        self.forward(payload, choice, OWNED)
        delta = choice.get("delta") or choice.get("message") or {}
        if reason := choice.get("finish_reason"):
            self.finish(reason)
        if choice.get("logprobs") and (entries := choice["logprobs"].get("content")):
            self._emit_logprobs([self.read_logprob(entry) for entry in entries], delta)
        reasoning, content = delta.get("reasoning_content") or delta.get("reasoning"), delta.get("content")
        self.count(payload, has_token=bool(reasoning or content or delta.get("tool_calls")))
        if reasoning:
            self.emit(Reasoning(reasoning))
        if content:
            self.content(content)
        for place, call in enumerate(delta.get("tool_calls") or ()):
            self.emit_call(call.get("index", place), call)

    def count(self, payload: Json, *, has_token: bool) -> None:
        """Updates the usage from a chunk, before its text is emitted."""
        if usage := payload.get("usage"):
            self.usage = read_usage(usage)
        elif has_token:
            self.usage.completion += 1

    def content(self, text: str) -> None:
        self.emit(Text(text))

    @classmethod
    def read_logprob(cls, entry: Json) -> Logprob:
        top = [cls.read_logprob(other) for other in entry.get("top_logprobs") or ()]
        return Logprob(entry["token"], entry["logprob"], entry.get("bytes"), top)

    def _emit_logprobs(self, logprobs: list[Logprob], delta: Json) -> None:
        """Emits logprobs without the end token's, which servers list although it is no part of the text."""
        last = logprobs[-1]
        is_end = self.reason == "stop" and not (delta.get("content") or "").endswith(last.token)
        if is_end or not (last.token or last.bytes):
            logprobs.pop()
        if logprobs:
            self.emit(Logprobs(logprobs))

    def emit_call(self, key: int, call: Json) -> None:
        function = call.get("function") or {}
        if key not in self.calls:
            self.calls[key] = len(self.calls)
            given = call.get("id") or ""
            # An id that is only a counter would repeat in the next turn.
            call_id = given if len(given) > 4 else f"call_{uuid.uuid4().hex[:24]}"
            self.emit(CallStart(self.calls[key], call_id, function["name"]))
        if arguments := function.get("arguments"):
            self.emit(CallArguments(self.calls[key], arguments))


class PrefillRepeatingDecoder(ChatDecoder):
    """Decodes a chat route that may start its reply by repeating a prefill, as llama.cpp's does."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._prefill = ""
        if isinstance(plan.prompt, ServerChat) and plan.prompt.continue_final:
            self._prefill = plan.prompt.messages[-1].content

    def content(self, text: str) -> None:
        if self._prefill:
            repeated = self._prefill if text.startswith(self._prefill) else self._prefill.strip()
            text, self._prefill = text.removeprefix(repeated), ""
        if text:
            super().content(text)
