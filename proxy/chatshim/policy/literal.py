"""Text stays text: a control token that a client spells never reaches the model as one.

Where chatshim tokenizes, a secret joint goes inside the marker, and the rendered prompt is cut there.
Where the server does, a zero-width space breaks the marker instead.
"""

import secrets
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.markers import Markers
from chatshim.profile import Profile
from chatshim.request import Change, Message, Tool, ToolCall

# Digits pass unchanged through any filter of a template.
JOINT = str(10**23 + secrets.randbelow(9 * 10**23))
BREAK = "\u200b"

_CUT = Change("control-tokens", "Control tokens in the client's text are tokenized as ordinary text.")
_BROKEN = Change("control-tokens", "Control tokens in the client's text were broken by a zero-width space.")
_DISARMED = Change(
    "image-links", "A Markdown image, which the server would fetch, was broken by a zero-width space."
)

_encode = msgspec.json.Encoder().encode


class Words(Struct):
    """All that a client puts into a prompt."""

    messages: list[Message]
    tools: list[Tool] = []
    variables: dict[str, Any] = {}
    cut: bool = False


def protect(words: Words, profile: Profile, changes: list[Change], *, can_cut: bool) -> Words:
    mode = profile.config.control_tokens
    text = _all_text(words)
    if profile.hazards.find(text):
        words = _with_joints(words, profile.hazards, profile.hazards, BREAK)
        changes.append(_DISARMED)
    if mode == "parse" or not (marker := profile.controls.find(text)):
        return words
    guarded = _with_joints(words, profile.controls, profile.history_controls, JOINT if can_cut else BREAK)
    if guarded == words:
        return words
    if mode == "reject":
        message = f"The request spells a control token, such as {marker}, which this model's policy refuses."
        raise BadRequest(message, "messages", "control_token")
    changes.append(_CUT if can_cut else _BROKEN)
    return replace(guarded, cut=can_cut)


def disarm(prompt: str, profile: Profile, changes: list[Change]) -> str:
    """A raw prompt's markers are the client's own template, but it is no more a place for hazards."""
    if profile.hazards.find(prompt):
        changes.append(_DISARMED)
        return profile.hazards.cut(prompt, BREAK)
    return prompt


def pieces(rendered: str, words: Words, profile: Profile) -> list[str]:
    return profile.controls.split(rendered, JOINT) if words.cut else [rendered]


def _all_text(words: Words) -> str:
    """One string that spells a marker if the prompt could. Turns are run together, as a template may do."""
    texts = [message.content.strip() for message in words.messages]
    rest: list[Any] = [words.tools, words.variables] if words.tools or words.variables else []
    for message in words.messages:
        if message.tool_calls:
            rest += [(call.id, call.name, _decoded(call)) for call in message.tool_calls]
        if message.name or message.reasoning or message.tool_call_id or message.extra:
            rest.append((message.name, message.reasoning, message.tool_call_id, message.extra))
        if message.parts:
            texts += [part["text"].strip() for part in message.parts if part["type"] == "text"]
    if rest:
        texts.append(_encode(rest).decode().replace('\\"', '"'))
    return "".join(texts)


def _decoded(call: ToolCall) -> Any:
    """Templates print arguments parsed, and an escape in them could hide a marker."""
    if "\\" in call.arguments:
        try:
            return msgspec.json.decode(call.arguments)
        except (ValueError, RecursionError):
            pass
    return call.arguments


def _with_joints(words: Words, markers: Markers, in_history: Markers, joint: str) -> Words:
    def inside(value: Any) -> Any:
        if isinstance(value, str):
            return markers.cut(value, joint)
        if isinstance(value, dict):
            return {inside(key): inside(item) for key, item in value.items()}
        return [inside(item) for item in value] if isinstance(value, list) else value

    def arguments(call: ToolCall) -> str:
        value = _decoded(call)
        if value is call.arguments:
            return markers.cut(value, joint)
        return call.arguments if (guarded := inside(value)) == value else _encode(guarded).decode()

    ahead = ""

    def running(text: str, these: Markers) -> str:
        """Called from the last text to the first, so that a marker split between two is seen."""
        nonlocal ahead
        guarded = these.cut(text, joint, ahead)
        ahead = (text.strip()[: markers.longest] + ahead)[: markers.longest]
        return guarded

    messages = []
    for message in reversed(words.messages):
        own = in_history if message.role == "assistant" else markers
        parts = [
            {**part, "text": running(part["text"], own)} if part["type"] == "text" else part
            for part in reversed(message.parts)
        ]
        guarded = replace(
            message,
            content=own.cut(message.content, joint) if parts else running(message.content, own),
            parts=tuple(reversed(parts)),
            name=inside(message.name),
            reasoning=inside(message.reasoning),
            tool_call_id=inside(message.tool_call_id),
            tool_calls=tuple(
                ToolCall(inside(c.id), inside(c.name), arguments(c)) for c in message.tool_calls
            ),
            extra=inside(message.extra),
        )
        messages.append(guarded)
    return Words(
        messages[::-1], [Tool(inside(tool.function)) for tool in words.tools], inside(words.variables)
    )
