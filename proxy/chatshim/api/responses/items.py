"""Reads input items as the messages of a chat."""

from typing import Literal

from msgspec import Struct

from chatshim.api import encrypted_reasoning
from chatshim.api.body import Json, checked, replace_lone_surrogates
from chatshim.api.chat_messages import Part, read_parts, split_reasoning
from chatshim.api.custom_tools import custom_arguments
from chatshim.api.responses.built_in_tools import BUILT_IN_CALLS, BUILT_IN_RESULTS
from chatshim.api.responses.tools import Name, Toolbox, flat_name
from chatshim.errors import BadRequest
from chatshim.json_values import spaced_json
from chatshim.request import Change, Message, ToolCall

_Content = str | list[Part] | None

_TYPE_BY_KEY = {
    "role": "message",
    "arguments": "function_call",
    "input": "custom_tool_call",
    "output": "function_call_output",
    "summary": "reasoning",
    "encrypted_content": "reasoning",
    "content": "message",
    "id": "item_reference",
}
"""The keys that show what an item with no `type` is, the surest first."""
_HOSTED_CALLS = frozenset(
    {"web_search_call", "file_search_call", "code_interpreter_call", "mcp_call", "mcp_list_tools"}
)
"""Calls of tools that another service ran. They can be left out, since the turn's message has the outcome."""


class _InputMessage(Struct):
    role: Literal["user", "assistant", "system", "developer"]
    content: _Content
    name: str | None = None


class _InputCall(Struct):
    call_id: str
    name: Name
    namespace: str | None = None
    arguments: str | None = None
    input: str | None = None


class _InputResult(Struct):
    call_id: str
    output: _Content


class _ReasoningPart(Struct):
    text: str


class _InputReasoning(Struct):
    content: list[_ReasoningPart] | None = None
    summary: list[_ReasoningPart] | None = None
    encrypted_content: str | None = None


def item_type(item: Json) -> object:
    if kind := item.get("type"):
        return kind
    return next((kind for key, kind in _TYPE_BY_KEY.items() if key in item), "message")


def read_items(items: list[Json], param: str, toolbox: Toolbox, changes: list[Change]) -> list[Message]:
    """Returns a message for each item that the model is to read. Tools that items declare go to `toolbox`."""
    messages = (_read_item(item, f"{param}[{index}]", toolbox, changes) for index, item in enumerate(items))
    return [message for message in messages if message]


def _read_item(item: Json, param: str, toolbox: Toolbox, changes: list[Change]) -> Message | None:
    match kind := item_type(item):
        case "message":
            given = checked(item, _InputMessage, param)
            reasoning, content = None, given.content
            if isinstance(content, list):
                reasoning, content = split_reasoning(content, given.role)
            text, parts = _read_content(content, f"{param}.content")
            return Message(given.role, text, given.name, reasoning, parts=parts)
        case "function_call" | "custom_tool_call":
            call = checked(item, _InputCall, param)
            arguments = call.arguments if kind == "function_call" else custom_arguments(call.input or "")
            name = flat_name(call.name, call.namespace)
            return _call_message(call.call_id, name, replace_lone_surrogates(arguments or ""))
        case "function_call_output" | "custom_tool_call_output":
            result = checked(item, _InputResult, param)
            text, parts = _read_content(result.output, f"{param}.output")
            return Message("tool", text, tool_call_id=result.call_id, parts=parts)
        case "reasoning":
            earlier = checked(item, _InputReasoning, param)
            text = "\n\n".join(part.text for part in earlier.content or earlier.summary or ())
            if text := text or encrypted_reasoning.unpack(earlier.encrypted_content or ""):
                return Message("assistant", reasoning=text)
            changes.append(Change("ignored-item", f"{param} is reasoning with no text to read."))
        case "additional_tools" | "tool_search_output":
            tools = toolbox.offer(checked(item.get("tools"), list[Json], f"{param}.tools"), f"{param}.tools")
            if kind == "tool_search_output" and not _is_hosted_search(item):
                names = ", ".join(str(tool.get("name", tool["type"])) for tool in tools)
                return Message("tool", f"Tools found: {names or 'none'}", tool_call_id=_call_id(item, param))
        case str() if kind in _HOSTED_CALLS or (kind == "tool_search_call" and _is_hosted_search(item)):
            changes.append(Change("ignored-item", f"{param} is a hosted tool's {kind}."))
        case str() if tool := BUILT_IN_CALLS.get(kind):
            return _call_message(_call_id(item, param), tool.name, spaced_json(tool.arguments(item, param)))
        case str() if tool := BUILT_IN_RESULTS.get(kind):
            text, parts = _read_content(tool.output(item, param), f"{param}.output")
            return Message("tool", text, tool_call_id=_call_id(item, param), parts=parts)
        case _:
            message = f"'{param}' has the type {kind!s:.40}, which is not supported."
            raise BadRequest(message, f"{param}.type", "unsupported_value")
    return None


def _call_message(call_id: str, name: str, arguments: str) -> Message:
    return Message("assistant", tool_calls=(ToolCall(call_id, name, arguments),))


def _is_hosted_search(item: Json) -> bool:
    return item.get("execution") == "server" or not item.get("call_id")


def _call_id(item: Json, param: str) -> str:
    # Some clients give a `local_shell_call_output` its call's id as its own `id`.
    return checked(item.get("call_id") or item.get("id"), str, f"{param}.call_id")


def _read_content(content: _Content, param: str) -> tuple[str, tuple[Json, ...]]:
    if not isinstance(content, list):
        return content or "", ()
    return read_parts([_chat_part(part, f"{param}[{index}]") for index, part in enumerate(content)], param)


def _chat_part(part: Part, param: str) -> Part:
    """Returns a content part in the chat API's form."""
    if isinstance(part, str) or part.get("type") not in ("input_image", "input_file"):
        return part
    for key in ("file_id", "file_url"):
        if part.get(key):
            message = f"'{param}.{key}' is not supported: chatshim keeps no files. Send the data itself."
            raise BadRequest(message, f"{param}.{key}", "unsupported_parameter")
    if part["type"] == "input_file":
        data = checked(part.get("file_data"), str, f"{param}.file_data")
        return {"type": "file", "file": {"file_data": data, "filename": part.get("filename")}}
    image = {"url": checked(part.get("image_url"), str, f"{param}.image_url")}
    if part.get("detail") in ("low", "high"):
        image["detail"] = part["detail"]
    return {"type": "image_url", "image_url": image}
