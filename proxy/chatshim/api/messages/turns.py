"""Reads `system` and `messages`, with their content blocks, as the messages of a chat."""

import re
from typing import Literal

from msgspec import Struct

from chatshim.api import encrypted_reasoning
from chatshim.api.body import Json, NonEmpty, checked
from chatshim.api.chat_messages import Part, join_assistant_turns, read_parts
from chatshim.errors import BadRequest
from chatshim.json_values import spaced_json
from chatshim.request import Change, Message, ToolCall

Content = str | list[Json] | None

_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:(?:(?: *+[\w-]++=[^;\n]*+;?)++|.*)\s*")
_HEADER_DROPPED = Change(
    "billing-header", "The billing header was left out of 'system', since it changes with each request."
)
_HOSTED_BLOCKS = re.compile(r"\w+_tool_(use|result|listing)|container_upload|fallback")
"""The traces of tools that another service ran. They can be left out, since the text has the outcome."""


class _Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: Content


class _ToolUse(Struct):
    id: str
    name: NonEmpty
    input: Json | None = None


class _ToolResult(Struct):
    tool_use_id: str
    content: Content = None
    is_error: bool | None = None


class _ThinkingBlock(Struct):
    thinking: str | None = None
    signature: str | None = None


class _Base64Source(Struct, tag="base64"):
    media_type: str
    data: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class _UrlSource(Struct, tag="url"):
    url: str


class _TextSource(Struct, tag="text"):
    data: str


class _ContentSource(Struct, tag="content"):
    content: Content


class _FileSource(Struct, tag="file"):
    """A file that was uploaded to Anthropic."""


class _ImageBlock(Struct):
    source: _Base64Source | _UrlSource | _FileSource


class _DocumentBlock(Struct):
    source: _Base64Source | _TextSource | _ContentSource | _UrlSource | _FileSource
    title: str | None = None
    context: str | None = None


class _SearchResult(Struct):
    title: str
    source: str
    content: Content


def read_system(system: Content, changes: list[Change]) -> list[Message]:
    """Returns the system turn, if there is one, without the billing header that Claude Code puts first."""
    given = _chat_parts(system, "system")
    parts = [_BILLING_HEADER.sub("", part) if isinstance(part, str) else part for part in given]
    if parts != given:
        changes.append(_HEADER_DROPPED)
    parts = [part for part in parts if part]
    text, media = read_parts(parts, "system")
    return [Message("system", text, parts=media)] if parts else []


def read_turns(items: list[Json], changes: list[Change]) -> list[Message]:
    messages = []
    for index, item in enumerate(items):
        turn = checked(item, _Turn, f"messages[{index}]")
        if isinstance(turn.content, list):
            messages += _read_blocks(turn.role, turn.content, f"messages[{index}].content", changes)
        else:
            messages.append(Message(turn.role, turn.content or ""))
    return join_assistant_turns(messages)


def _read_blocks(
    role: Literal["user", "assistant", "system"], blocks: list[Json], param: str, changes: list[Change]
) -> list[Message]:
    """Returns a turn's tool results, which must follow their calls directly, and then the rest of it."""
    results, calls, reasoning = [], [], []
    parts: list[Part] = []
    for index, block in enumerate(blocks):
        place = f"{param}[{index}]"
        match role, block.get("type"):
            case "user", "tool_result":
                results.append(_read_result(checked(block, _ToolResult, place), place))
            case "assistant", "tool_use":
                call = checked(block, _ToolUse, place)
                calls.append(ToolCall(call.id, call.name, spaced_json(call.input or {})))
            case "assistant", "thinking" | "redacted_thinking":
                earlier = checked(block, _ThinkingBlock, place)
                if text := earlier.thinking or encrypted_reasoning.unpack(earlier.signature or ""):
                    reasoning.append(text)
                else:
                    changes.append(Change("ignored-item", f"{place} is reasoning with no text to read."))
            case _, str(kind) if _HOSTED_BLOCKS.fullmatch(kind):
                changes.append(Change("ignored-item", f"{place} is a hosted tool's {kind:.40}."))
            case _:
                parts += _block_parts(block, place)
    if results and not parts:
        return results
    text, media = read_parts(parts, param)
    rest = Message(role, text, reasoning="\n\n".join(reasoning) or None, tool_calls=tuple(calls), parts=media)
    return [*results, rest]


def _read_result(result: _ToolResult, param: str) -> Message:
    parts = _chat_parts(result.content, f"{param}.content")
    if result.is_error:  # No template has a place for the flag.
        first = parts.pop(0) if parts and isinstance(parts[0], str) else ""
        parts.insert(0, f"Error: {first}")
    text, media = read_parts(parts, f"{param}.content")
    return Message("tool", text, tool_call_id=result.tool_use_id, parts=media)


def _chat_parts(content: Content, param: str) -> list[Part]:
    """Returns content as a list of texts and of media in the chat API's form."""
    if not isinstance(content, list):
        return [content or ""]
    return [part for index, block in enumerate(content) for part in _block_parts(block, f"{param}[{index}]")]


def _block_parts(block: Json, param: str) -> list[Part]:
    match kind := block.get("type"):
        case "text":
            return [checked(block.get("text"), str, f"{param}.text")]
        case "image":
            source = checked(block, _ImageBlock, param).source
            if isinstance(source, _FileSource):
                raise _not_inline(param)
            return [{"type": "image_url", "image_url": {"url": source.url}}]
        case "document":
            return _document_parts(checked(block, _DocumentBlock, param), param)
        case "search_result":
            found = checked(block, _SearchResult, param)
            return [found.title, found.source, *_chat_parts(found.content, f"{param}.content")]
        case "tool_reference":
            return [checked(block.get("tool_name"), str, f"{param}.tool_name")]
        case "compaction":
            return [checked(block.get("content") or "", str, f"{param}.content")]
    message = f"'{param}' has the type {kind!s:.40}, which is not supported in this place."
    raise BadRequest(message, f"{param}.type", "unsupported_value")


def _document_parts(document: _DocumentBlock, param: str) -> list[Part]:
    heading = [text for text in (document.title, document.context) if text]
    match document.source:
        case _TextSource(text):
            return [*heading, text]
        case _ContentSource(content):
            return [*heading, *_chat_parts(content, f"{param}.source.content")]
        case _Base64Source(url=url):
            return [*heading, {"type": "file", "file": {"file_data": url, "filename": document.title}}]
    raise _not_inline(param)


def _not_inline(param: str) -> BadRequest:
    message = f"'{param}.source' is not supported: chatshim keeps no files. Send the data itself."
    return BadRequest(message, f"{param}.source", "unsupported_parameter")
