"""OpenAI's chat messages, legacy function calls included."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from chatshim.api.body import checked, is_set, mend_json_text
from chatshim.api.custom_tools import custom_arguments
from chatshim.errors import BadRequest
from chatshim.request import Message, ToolCall

_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_PARTS = frozenset({"image_url", "input_audio", "audio_url", "video_url", "input_video", "file"})
_REASONING_PARTS = (
    "thinking",
    "think",
    "reasoning",
    "reasoning_text",
    "reasoning_content",
    "redacted_thinking",
)
_REASONING_KEYS = ("thinking", "think", "reasoning", "reasoning_content", "text", "content", "summary")
"""Where a block of reasoning holds its text, or further blocks."""
_PLAIN_ROLES = ("user", "assistant", "system", "developer")

_Part = dict[str, Any] | str


class _Function(Struct):
    name: Annotated[str, Meta(min_length=1)]
    arguments: str | dict[str, Any] | None = None


class _Custom(Struct):
    name: Annotated[str, Meta(min_length=1)]
    input: str | None = None


class _Call(Struct):
    function: _Function | None = None
    custom: _Custom | None = None
    id: str | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] = ""
    refusal: str = ""
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | dict[str, Any] | None = None
    reasoning_text: str | None = None
    reasoning_details: list[Any] | None = None
    thinking: str | dict[str, Any] | None = None
    thinking_blocks: list[Any] | None = None
    tool_calls: list[_Call] = []
    function_call: _Function | None = None
    tool_call_id: str | None = None


_OWNED_KEYS = frozenset(_Message.__struct_fields__)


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
        reasoning=fields.reasoning_content,
        tool_call_id=fields.tool_call_id,
    )
    if not _OWNED_KEYS.issuperset(given):
        message.extra = {key: value for key, value in given.items() if key not in _OWNED_KEYS}
    in_content = None
    if isinstance(fields.content, str):
        message.content = fields.content or fields.refusal
    else:
        in_content, parts = split_reasoning(fields.content, message.role)
        message.content, message.parts = read_parts(parts, f"{param}.content")
    if message.role == "assistant" and not message.reasoning:
        message.reasoning = _other_reasoning(fields, in_content)
    calls = fields.tool_calls or ([_Call(fields.function_call)] if fields.function_call else [])
    if calls:
        if message.role != "assistant":
            raise BadRequest("Only an assistant message can hold tool calls.", f"{param}.tool_calls")
        message.tool_calls = tuple(
            _read_call(call, f"call_{index}_{place}", f"{param}.tool_calls[{place}]")
            for place, call in enumerate(calls)
        )
    if fields.role == "function" and earlier and earlier[-1].tool_calls:
        message.tool_call_id = earlier[-1].tool_calls[0].id
    return message


def _read_call(call: _Call, default_id: str, param: str) -> ToolCall:
    if call.custom:
        return ToolCall(call.id or default_id, call.custom.name, custom_arguments(call.custom.input or ""))
    if call.function:
        return ToolCall(call.id or default_id, call.function.name, _text(call.function.arguments))
    raise BadRequest(f"'{param}' must hold 'function' or 'custom'.", param, "invalid_value")


def _other_reasoning(fields: _Message, in_content: str | None) -> str | None:
    """Clients often send the same reasoning in several forms, so only the first with any text is read."""
    forms = (
        fields.reasoning,
        fields.reasoning_text,
        fields.thinking,
        in_content,
        fields.thinking_blocks,
        fields.reasoning_details,
    )
    return next(filter(None, map(_reasoning_text, forms)), None) if any(forms) else None


def _text(arguments: str | dict[str, Any] | None) -> str:
    if isinstance(arguments, dict):
        return msgspec.json.encode(arguments).decode()
    return mend_json_text(arguments or "")


def split_reasoning(parts: list[_Part], role: str) -> tuple[str | None, list[_Part]]:
    """A content list's reasoning and its other parts. In any turn but the assistant's, reasoning is text."""
    reasoning = list(filter(_is_reasoning, parts))
    if not reasoning:
        return None, parts
    if role != "assistant":
        return None, [_reasoning_text(part) if _is_reasoning(part) else part for part in parts]
    return _reasoning_text(reasoning) or None, [part for part in parts if not _is_reasoning(part)]


def _is_reasoning(part: _Part) -> bool:
    return isinstance(part, dict) and part.get("type") in _REASONING_PARTS


def _reasoning_text(value: Any) -> str:
    """The text in a string, a block or a list of blocks. Encrypted and redacted blocks have none."""
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_reasoning_text, value)))
    if isinstance(value, dict):
        return next(filter(None, (_reasoning_text(value.get(key)) for key in _REASONING_KEYS)), "")
    return value if isinstance(value, str) else ""


def read_parts(items: list[_Part], param: str) -> tuple[str, tuple[dict[str, Any], ...]]:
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
