"""Reads OpenAI's chat messages, legacy function calls included."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, Literal

from msgspec import Struct

from chatshim.api.body import Json, NonEmpty, checked, is_set, replace_lone_surrogates
from chatshim.api.custom_tools import custom_arguments
from chatshim.errors import BadRequest
from chatshim.json_values import spaced_json
from chatshim.request import Message, ToolCall

_TEXT_PARTS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "refusal": "refusal",
    "tool_reference": "name",
}
_MEDIA_PARTS = frozenset({"image_url", "input_audio", "audio_url", "video_url", "input_video", "file"})
_REASONING_FIELDS = ("thinking", "think", "reasoning", "reasoning_content")
_REASONING_PARTS = (*_REASONING_FIELDS, "reasoning_text", "redacted_thinking")
_REASONING_KEYS = (*_REASONING_FIELDS, "text", "content", "summary")
"""Where a block of reasoning holds its text, or further blocks."""

Part = Json | str


class _ChatFunctionCall(Struct):
    name: NonEmpty
    arguments: str | Json | None = None


class _ChatCustomCall(Struct):
    name: NonEmpty
    input: str | None = None


class _ChatCall(Struct):
    function: _ChatFunctionCall | None = None
    custom: _ChatCustomCall | None = None
    id: str | None = None


class _ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] = ""
    refusal: str = ""
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | Json | None = None
    reasoning_text: str | None = None
    reasoning_details: list[Any] | None = None
    thinking: str | Json | None = None
    thinking_blocks: list[Any] | None = None
    tool_calls: list[_ChatCall] = []
    function_call: _ChatFunctionCall | None = None
    tool_call_id: str | None = None


_ChatMessages = list[_ChatMessage]
_OWNED_KEYS = frozenset(_ChatMessage.__struct_fields__)


def read_messages(items: list[Json]) -> list[Message]:
    given = [item if all(item.values()) else _set_fields(item) for item in items]
    messages: list[Message] = []
    for item, fields in zip(given, checked(given, _ChatMessages, "messages"), strict=True):
        messages.append(_read_message(item, fields, messages))
    return messages


def _set_fields(item: Json) -> Json:
    return {key: value for key, value in item.items() if is_set(value)}


def _read_message(given: Json, fields: _ChatMessage, earlier: list[Message]) -> Message:
    index = len(earlier)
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
        message.content, message.parts = read_parts(parts, f"messages[{index}].content")
    if message.role == "assistant" and not message.reasoning:
        message.reasoning = _other_reasoning(fields, in_content)
    if calls := fields.tool_calls or (fields.function_call and [_ChatCall(fields.function_call)]):
        param = f"messages[{index}].tool_calls"
        if message.role != "assistant":
            raise BadRequest("Only an assistant message can hold tool calls.", param)
        message.tool_calls = tuple(
            _read_call(call, f"call_{index}_{place}", f"{param}[{place}]") for place, call in enumerate(calls)
        )
    if fields.role == "function" and earlier and earlier[-1].tool_calls:
        message.tool_call_id = earlier[-1].tool_calls[0].id
    return message


def _read_call(call: _ChatCall, default_id: str, param: str) -> ToolCall:
    if call.custom:
        return ToolCall(call.id or default_id, call.custom.name, custom_arguments(call.custom.input or ""))
    if call.function:
        return ToolCall(call.id or default_id, call.function.name, _arguments_text(call.function.arguments))
    raise BadRequest(f"'{param}' must hold 'function' or 'custom'.", param, "invalid_value")


def _other_reasoning(fields: _ChatMessage, in_content: str | None) -> str | None:
    """Returns the reasoning from the first field that has any. Clients often send it in several."""
    candidates = (
        fields.reasoning,
        fields.reasoning_text,
        fields.thinking,
        in_content,
        fields.thinking_blocks,
        fields.reasoning_details,
    )
    return (any(candidates) and _first_text(candidates)) or None


def _arguments_text(arguments: str | Json | None) -> str:
    if isinstance(arguments, dict):
        return spaced_json(arguments)
    return replace_lone_surrogates(arguments or "")


def join_assistant_turns(messages: list[Message]) -> list[Message]:
    """Makes one turn of neighbouring assistant messages, as they were when the model wrote them."""
    turns = []
    for role, group in groupby(messages, key=lambda message: message.role):
        run = list(group)
        turns += [_joined(run)] if role == "assistant" and len(run) > 1 else run
    return turns


def _joined(pieces: list[Message]) -> Message:
    turn = Message(
        "assistant",
        "\n\n".join(piece.content for piece in pieces if piece.content),
        next((piece.name for piece in pieces if piece.name), None),
        "\n\n".join(piece.reasoning for piece in pieces if piece.reasoning) or None,
        tuple(call for piece in pieces for call in piece.tool_calls),
    )
    if any(piece.parts for piece in pieces):
        visible = [piece for piece in pieces if piece.content or piece.parts]
        turn.parts = tuple(
            part for piece in visible for part in piece.parts or [{"type": "text", "text": piece.content}]
        )
    return turn


def split_reasoning(parts: list[Part], role: str) -> tuple[str | None, list[Part]]:
    """Returns a content list's reasoning and its other parts. Outside assistant turns, reasoning is text."""
    reasoning = list(filter(_is_reasoning, parts))
    if not reasoning:
        return None, parts
    if role != "assistant":
        return None, [_reasoning_text(part) if _is_reasoning(part) else part for part in parts]
    return _reasoning_text(reasoning) or None, [part for part in parts if not _is_reasoning(part)]


def _is_reasoning(part: Part) -> bool:
    return isinstance(part, dict) and part.get("type") in _REASONING_PARTS


def _reasoning_text(value: Any) -> str:
    """Returns the text in a string, a block or a list of blocks. Encrypted and redacted blocks have none."""
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_reasoning_text, value)))
    if isinstance(value, dict):
        return _first_text(map(value.get, _REASONING_KEYS))
    return value if isinstance(value, str) else ""


def _first_text(values: Iterable[Any]) -> str:
    for value in values:
        if value and (text := _reasoning_text(value)):
            return text
    return ""


def read_parts(items: list[Part], param: str) -> tuple[str, tuple[Json, ...]]:
    """Returns a content list's text and, only if it holds media, its parts, with adjacent texts joined."""
    runs: list[list[str] | Json] = []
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
