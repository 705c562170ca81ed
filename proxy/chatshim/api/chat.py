"""`/v1/chat/completions`."""

from typing import Any

from chatshim.api.chat_messages import read_messages
from chatshim.api.codec import ChoicesCodec
from chatshim.api.custom_tools import CallInput, InputStream, custom_input
from chatshim.api.fields import Alternatives, SharedFields, read_fields
from chatshim.api.tools import choose_tools, read_function, read_tools
from chatshim.errors import BadRequest
from chatshim.events import CallArguments, CallStart, Echo, Event, Finish, Logprob, Reasoning, Reply, Text
from chatshim.request import Continuation, ToolCall

_IMPOSSIBLE = -9999.0
"""OpenAI's score for a token that is too unlikely to have one."""


class _Fields(SharedFields):
    messages: list[dict[str, Any]] = []
    tools: list[dict[str, Any]] = []
    tool_choice: str | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    functions: list[dict[str, Any]] = []
    function_call: str | dict[str, Any] | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    continue_final_message: Continuation | None = None
    add_generation_prompt: bool | None = None
    documents: list[Any] = []
    echo: bool = False


class ChatCodec(ChoicesCodec):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: dict[str, Any], defaults: dict[str, Any]) -> None:
        fields, request = read_fields(body, _Fields, defaults)
        if not fields.messages:
            raise BadRequest("'messages' must hold at least one message.", "messages", "empty_array")
        request.messages = read_messages(fields.messages)
        request.continue_final_message = fields.continue_final_message
        request.add_generation_prompt = fields.add_generation_prompt
        request.echo = fields.echo
        if fields.documents:
            request.template_vars = {"documents": fields.documents, **request.template_vars}
        if fields.logprobs or fields.top_logprobs:
            request.logprobs = fields.top_logprobs

        self._legacy = bool(fields.functions) and not fields.tools
        if self._legacy:
            request.tools = [read_function(one, f"functions[{i}]") for i, one in enumerate(fields.functions)]
        else:
            request.tools = read_tools(fields.tools, request.changes)
        request.parallel_tool_calls = fields.parallel_tool_calls and not self._legacy
        if fields.function_call:
            choose_tools(request, fields.function_call, "function_call")
        else:
            choose_tools(request, fields.tool_choice)
        self._custom_names = {tool.name for tool in request.tools if tool.is_custom}
        self._inputs: dict[int, InputStream] = {}
        super().__init__(request, bool(fields.stream_options.include_usage))

    def chunks(self, choice: int, events: list[Event]) -> bytes:
        if self._custom_names:
            events = list(self._inputs.setdefault(choice, InputStream(self._custom_names)).decoded(events))
        return super().chunks(choice, events)

    def _choice(self, index: int, reply: Reply) -> dict[str, Any]:
        calls = reply.calls
        content = reply.echo + reply.text or (None if calls else "")
        message: dict[str, Any] = {"role": "assistant", "content": content, "refusal": None}
        if reasoning := reply.reasoning:
            message |= self._reasoning(reasoning)
        if calls and self._legacy:
            message["function_call"] = {"name": calls[0].name, "arguments": calls[0].arguments}
        elif calls:
            message["tool_calls"] = [self._call(call) for call in calls]
        return {"message": message, "finish_reason": self._reason(reply.reason)}

    def _call(self, call: ToolCall) -> dict[str, Any]:
        if call.name in self._custom_names:
            custom = {"name": call.name, "input": custom_input(call.arguments)}
            return {"id": call.id, "type": "custom", "custom": custom}
        return {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }

    def _opening(self, index: int) -> list[bytes]:
        """Holds no `content`, so that a stream of only calls adds up to none, as its whole reply has."""
        return [self._chunk(index, {"delta": {"role": "assistant"}})]

    def _delta(self, event: Event | None) -> dict[str, Any]:
        match event:
            case Text(text) | Echo(text):
                return {"delta": {"content": text}}
            case Reasoning(text):
                return {"delta": self._reasoning(text)}
            case CallInput(index, text):
                return {"delta": {"tool_calls": [{"index": index, "custom": {"input": text}}]}}
            case CallStart(index, call_id, name) if name in self._custom_names:
                return {
                    "delta": {"tool_calls": [{"index": index, **self._call(ToolCall(call_id, name, ""))}]}
                }
            case CallArguments(index, text):
                return self._call_delta({"index": index}, {"arguments": text})
            case CallStart(index, call_id, name):
                head = {"index": index, "id": call_id, "type": "function"}
                return self._call_delta(head, {"name": name, "arguments": ""})
            case Finish(reason):
                return {"delta": {}, "finish_reason": self._reason(reason)}
        return {"delta": {}}

    def _reasoning(self, text: str) -> dict[str, str]:
        key = self.reasoning_field
        return {"reasoning_content": text, "reasoning": text} if key == "both" else {key: text}

    def _call_delta(self, head: dict[str, Any], function: dict[str, str]) -> dict[str, Any]:
        if self._legacy:
            return {"delta": {"function_call": function}}
        return {"delta": {"tool_calls": [{**head, "function": function}]}}

    def _reason(self, reason: str | None) -> str | None:
        return "function_call" if self._legacy and reason == "tool_calls" else reason

    def _logprobs(self, index: int, logprobs: list[Logprob]) -> dict[str, Any]:
        return {"content": token_logprobs(logprobs, self.request.logprobs or 0), "refusal": None}


def token_logprobs(logprobs: list[Logprob], alternatives: int) -> list[dict[str, Any]]:
    entries = []
    for entry in logprobs:
        top = sorted(map(_scored, entry.top or ()), key=lambda other: -other["logprob"])
        entries.append({**_scored(entry), "top_logprobs": top[:alternatives]})
    return entries


def _scored(entry: Logprob) -> dict[str, Any]:
    return {
        "token": entry.token,
        "logprob": _IMPOSSIBLE if entry.logprob is None else entry.logprob,
        "bytes": list(entry.token.encode()) if entry.bytes is None else entry.bytes,
    }
