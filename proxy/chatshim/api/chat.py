"""The codec for `/v1/chat/completions`."""

from chatshim.api.body import Json
from chatshim.api.chat_messages import read_messages
from chatshim.api.choices import ChoicesCodec
from chatshim.api.custom_tools import CallInput, InputStream, custom_input
from chatshim.api.fields import SharedFields, TopLogprobs, read_fields
from chatshim.api.tools import choose_tools, read_function, read_tools
from chatshim.errors import BadRequest
from chatshim.events import CallArguments, CallStart, Echo, Event, Finish, Logprob, Reasoning, Reply, Text
from chatshim.request import Continuation, ToolCall

_IMPOSSIBLE = -9999.0
"""OpenAI's logprob for a token that is too unlikely to have one."""


class _ChatFields(SharedFields):
    messages: list[Json] = []
    tools: list[Json] = []
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    functions: list[Json] = []
    function_call: str | Json | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    continue_final_message: Continuation | None = None
    add_generation_prompt: bool | None = None
    documents: list[object] = []
    echo: bool = False


class ChatCodec(ChoicesCodec):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: Json, defaults: Json) -> None:
        fields, request = read_fields(body, _ChatFields, defaults)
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
        """One for each choice whose stream has begun."""
        super().__init__(request, bool(fields.stream_options.include_usage))

    def chunks(self, choice: int, events: list[Event]) -> bytes:
        opening = b""
        if choice not in self._inputs:
            self._inputs[choice] = InputStream(self._custom_names)
            # It has no `content`, so that a stream of only calls adds up to null, as its whole reply has.
            opening = self._chunk(choice, {"delta": {"role": "assistant"}}, [])
        if self._custom_names:
            events = list(self._inputs[choice].decoded(events))
        return opening + super().chunks(choice, events)

    def _choice(self, reply: Reply) -> Json:
        calls = reply.calls
        content = reply.echo + reply.text or (None if calls else "")
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if reasoning := reply.reasoning:
            message |= self._reasoning(reasoning)
        if calls and self._legacy:
            message["function_call"] = {"name": calls[0].name, "arguments": calls[0].arguments}
        elif calls:
            message["tool_calls"] = [self._call(call) for call in calls]
        return {"message": message, "finish_reason": self._reason(reply.reason)}

    def _call(self, call: ToolCall) -> Json:
        if call.name in self._custom_names:
            custom = {"name": call.name, "input": custom_input(call.arguments)}
            return {"id": call.id, "type": "custom", "custom": custom}
        function = {"name": call.name, "arguments": call.arguments}
        return {"id": call.id, "type": "function", "function": function}

    def _delta(self, event: Event | None) -> Json:
        match event:
            case Text() | Echo():
                return {"delta": {"content": event.text}}
            case Reasoning():
                return {"delta": self._reasoning(event.text)}
            case CallStart(index, call_id, name):
                return self._call_delta(index, self._call(ToolCall(call_id, name, "")))
            case CallInput(index, text):
                return self._call_delta(index, {"custom": {"input": text}})
            case CallArguments(index, text):
                return self._call_delta(index, {"function": {"arguments": text}})
            case Finish(reason):
                return {"delta": {}, "finish_reason": self._reason(reason)}
        return {"delta": {}}

    def _reasoning(self, text: str) -> dict[str, str]:
        key = self.reasoning_field
        return {"reasoning_content": text, "reasoning": text} if key == "both" else {key: text}

    def _call_delta(self, index: int, call: Json) -> Json:
        if self._legacy:
            return {"delta": {"function_call": call["function"]}}
        return {"delta": {"tool_calls": [{"index": index, **call}]}}

    def _reason(self, reason: str | None) -> str | None:
        return "function_call" if self._legacy and reason == "tool_calls" else reason

    def _logprobs(self, index: int, logprobs: list[Logprob]) -> Json:
        return {"content": token_logprobs(logprobs, self.request.logprobs or 0), "refusal": None}


def token_logprobs(logprobs: list[Logprob], alternatives: int) -> list[Json]:
    """Returns logprobs in the form that the chat and Responses APIs share."""
    entries = []
    for entry in logprobs:
        top = sorted(map(_token_logprob, entry.top or ()), key=lambda other: -other["logprob"])
        entries.append({**_token_logprob(entry), "top_logprobs": top[:alternatives]})
    return entries


def _token_logprob(entry: Logprob) -> Json:
    return {
        "token": entry.token,
        "logprob": _IMPOSSIBLE if entry.logprob is None else entry.logprob,
        "bytes": list(entry.token.encode()) if entry.bytes is None else entry.bytes,
    }
