"""OpenAI's chat messages and tools, legacy functions included."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from chatshim.api.body import checked, is_set
from chatshim.errors import BadRequest
from chatshim.request import Change, Message, Request, Tool, ToolCall

_Name = Annotated[str, Meta(min_length=1)]
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_PARTS = frozenset({"image_url", "input_audio", "audio_url", "video_url", "input_video", "file"})
_PLAIN_ROLES = ("user", "assistant", "system", "developer")


class _Function(Struct):
    name: _Name
    arguments: str | dict[str, Any] | None = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any] | str] = ""
    refusal: str = ""
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] = []
    function_call: _Function | None = None
    tool_call_id: str | None = None


class _Declaration(Struct):
    name: _Name
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


def read_messages(items: list[dict[str, Any]]) -> list[Message]:
    messages: list[Message] = []
    for index, item in enumerate(items):
        role, content = item.get("role"), item.get("content")
        if len(item) == 2 and type(content) is str and role in _PLAIN_ROLES:
            messages.append(Message(role, content))
        else:
            messages.append(_read_message(item, index, messages))
    return messages


def _read_message(item: dict[str, Any], index: int, earlier: list[Message]) -> Message:
    param = f"messages[{index}]"
    given = {key: value for key, value in item.items() if is_set(value)}
    fields = checked(given, _Message, param)
    message = Message(
        "tool" if fields.role == "function" else fields.role,
        name=fields.name,
        reasoning=fields.reasoning_content or fields.reasoning,
        tool_call_id=fields.tool_call_id,
        extra={key: value for key, value in given.items() if key not in _Message.__struct_fields__} or None,
    )
    if isinstance(fields.content, str):
        message.content = fields.content or fields.refusal
    else:
        message.content, message.parts = read_parts(fields.content, f"{param}.content")
    calls = fields.tool_calls or ([_Call(fields.function_call)] if fields.function_call else [])
    if calls:
        if message.role != "assistant":
            raise BadRequest("Only an assistant message can hold tool calls.", f"{param}.tool_calls")
        message.tool_calls = tuple(
            ToolCall(call.id or f"call_{index}_{place}", call.function.name, _text(call.function.arguments))
            for place, call in enumerate(calls)
        )
    if fields.role == "function" and earlier and earlier[-1].tool_calls:
        message.tool_call_id = earlier[-1].tool_calls[0].id
    return message


def _text(arguments: str | dict[str, Any] | None) -> str:
    return msgspec.json.encode(arguments).decode() if isinstance(arguments, dict) else arguments or ""


def read_parts(items: list[dict[str, Any] | str], param: str) -> tuple[str, tuple[dict[str, Any], ...]]:
    """A content list's text and, only if it holds media, its parts, with neighbouring texts joined."""
    runs: list[list[str] | dict[str, Any]] = []
    for index, item in enumerate(items):
        part = {"type": "text", "text": item} if isinstance(item, str) else item
        kind = checked(part.get("type"), str, f"{param}[{index}].type")
        if kind in _MEDIA_PARTS:
            runs.append(part)
        elif kind in _TEXT_PARTS:
            text = checked(part.get(_TEXT_PARTS[kind]), str, f"{param}[{index}].{_TEXT_PARTS[kind]}")
            if runs and isinstance(runs[-1], list):
                runs[-1].append(text)
            else:
                runs.append([text])
        else:
            message = f"'{param}[{index}]' is neither text nor an image, a sound, a video or a file."
            raise BadRequest(message, f"{param}[{index}].type", "unsupported_value")
    parts = tuple({"type": "text", "text": "\n".join(run)} if isinstance(run, list) else run for run in runs)
    texts = [part["text"] for part in parts if part["type"] == "text"]
    return "\n".join(texts), parts if len(texts) < len(parts) else ()


def read_function(function: Any, param: str) -> Tool:
    checked(function, _Declaration, param)
    return Tool({key: value for key, value in function.items() if value is not None})


def _is_function(item: dict[str, Any]) -> bool:
    return item.get("type") in ("function", None)


def read_tools(items: list[dict[str, Any]], changes: list[Change]) -> list[Tool]:
    tools = []
    for index, item in enumerate(items):
        if _is_function(item):
            tools.append(read_function(item.get("function"), f"tools[{index}].function"))
        else:
            changes.append(Change("ignored-tool", f"tools[{index}] is not a function, so it is not offered."))
    return tools


def choose_tools(request: Request, choice: str | dict[str, Any], param: str = "tool_choice") -> None:
    """Apply a `tool_choice`, in the chat or the Responses form, to a request that has its tools."""
    if isinstance(choice, dict):
        if choice.get("type") == "allowed_tools":
            allowed = checked(choice.get("allowed_tools", choice), dict[str, Any], param)
            entries = checked(allowed.get("tools"), list[dict[str, Any]], f"{param}.tools")
            names = {_chosen_name(entry, param) for entry in entries if _is_function(entry)}
            request.tools = [tool for tool in request.tools if tool.name in names]
            choice = checked(allowed.get("mode", "auto"), str, f"{param}.mode")
        else:
            request.forced_tool = _chosen_name(choice, param)
            if all(tool.name != request.forced_tool for tool in request.tools):
                raise BadRequest(f"'{param}' names a function that is not among the tools.", param)
            choice = "required"
    if choice in ("required", "any"):
        if not request.tools:
            raise BadRequest(f"'{param}' requires a call, but no function is offered.", param)
        request.tool_choice = "required"
    elif choice == "none":
        request.tool_choice = "none"
    elif choice != "auto":
        raise BadRequest(f"'{param}' must be none, auto, required or a function.", param, "invalid_value")


def _chosen_name(choice: dict[str, Any], param: str) -> str:
    if not _is_function(choice):
        raise BadRequest(f"'{param}' asks for a tool that only OpenAI hosts.", param, "unsupported_value")
    return checked(choice.get("function", choice), _Function, param).name
