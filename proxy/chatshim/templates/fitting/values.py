"""Turns fitted messages and tools into the plain values that a template reads."""

from collections.abc import Callable
from datetime import date
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from chatshim.request import Change, Message, Tool, ToolCall
from chatshim.templates.capabilities import REASONING_PART, TemplateCapabilities, TextSlot, ToolNotation
from chatshim.templates.fitting.call_text import insert_texts, mark
from chatshim.templates.fitting.turns import fit_turns
from chatshim.templates.rendering.functions import to_json

_ARGUMENTS = Change(
    "tool-arguments", 'Arguments that are not a JSON object were put under the key "arguments".'
)
_INSERT_TEXT = Change(
    "insert-call-text", "The template loses text beside calls, so that was inserted before them."
)
_CLOSE = Change("close-turn", "An empty user turn was added to close the final assistant turn.")

SUPPLIERS: dict[str, Callable[[list[Tool]], str]] = {
    "functions": lambda tools: to_json([tool.function for tool in tools], indent=4),
    "datetime": lambda _: date.today().strftime("%b %d %Y"),
}
"""Variables that some templates expect their caller to set."""

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Fitted(Struct):
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None
    changes: list[Change]
    variables: dict[str, str] = {}
    ends_in_filler: bool = False
    """The final turn was empty, and what stands in for it is no prefill."""
    closing: dict[str, Any] | None = None
    """An empty user turn, where nothing else makes the template close the final turn."""
    text_slot: TextSlot | None = None
    call_texts: list[str] = []
    """The texts beside calls that are kept from the template, to go into `text_slot`."""

    def completed(self, rendered: str) -> str:
        """The prompt: what the template rendered, with the texts that were kept from it."""
        if self.call_texts and self.text_slot:
            return insert_texts(rendered, self.call_texts, self.text_slot)
        return rendered

    def closed(self) -> list[dict[str, Any]]:
        """The messages for a prompt that opens a new turn."""
        if self.closing is None:
            return self.messages
        if _CLOSE not in self.changes:
            self.changes.append(_CLOSE)
        return [*self.messages, self.closing]


def fit(
    messages: list[Message],
    tools: list[Tool],
    notation: ToolNotation,
    capabilities: TemplateCapabilities,
    description: str = "",
) -> Fitted:
    changes: list[Change] = []
    sent, messages = messages, fit_turns(messages, description, notation, capabilities, changes)
    shaped: list[dict[str, Any]] = [
        _shape(message, capabilities, changes)
        if message.tool_calls or message.role == "tool" or message.name or message.reasoning or message.extra
        else {"role": message.role, "content": message.content}
        for message in messages
    ]
    if field := capabilities.required_reasoning_field:
        shaped = [{field: "", **turn} if turn["role"] == "assistant" else turn for turn in shaped]
    call_texts = _take_call_texts(shaped, capabilities, changes) if capabilities.text_slot else []
    if capabilities.listed_roles:
        for turn in shaped:
            if turn["role"] in capabilities.listed_roles and isinstance(turn["content"], str):
                turn["content"] = [{"type": "text", "text": turn["content"]}]
    listed: list[dict[str, Any]] | None = [] if capabilities.needs_tool_list else None
    if tools:
        listed = [{"type": "function", "function": tool.function} for tool in tools]
    fitted = Fitted(shaped, listed, changes and _distinct(changes))
    fitted.text_slot, fitted.call_texts = capabilities.text_slot, call_texts
    if capabilities.fillers and sent and not sent[-1].content:
        fitted.ends_in_filler = messages[-1].content == capabilities.fillers.get(messages[-1].role)
    for name in capabilities.supplied:
        fitted.variables[name] = SUPPLIERS[name](tools)
    if not capabilities.closes_final and messages and messages[-1].role == "assistant":
        fitted.closing = fit([Message("user")], [], notation, capabilities).messages[0]
    return fitted


def fit_for_server(
    messages: list[Message], notation: ToolNotation, capabilities: TemplateCapabilities, description: str
) -> tuple[list[Message], list[Change]]:
    changes: list[Change] = []
    capabilities = replace(capabilities, text_slot=None)
    messages = [
        replace(each, tool_calls=tuple(_with_object_text(call, changes) for call in each.tool_calls))
        if each.tool_calls
        else each
        for each in fit_turns(messages, description, notation, capabilities, changes)
    ]
    return messages, _distinct(changes)


def _take_call_texts(
    turns: list[dict[str, Any]], capabilities: TemplateCapabilities, changes: list[Change]
) -> list[str]:
    """Removes the text from each turn with calls, and marks the call that it is to stand before."""
    texts: list[str] = []
    for turn in turns:
        if "tool_calls" in turn and isinstance(text := turn["content"], str):
            turn["content"] = capabilities.call_content
            if text.strip():
                turn["tool_calls"][0]["function"]["name"] += mark(len(texts))
                texts.append(text)
                changes.append(_INSERT_TEXT)
    return texts


def _distinct(changes: list[Change]) -> list[Change]:
    return list({change.rule: change for change in changes}.values())


def _shape(message: Message, capabilities: TemplateCapabilities, changes: list[Change]) -> dict[str, Any]:
    shaped: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        shaped["content"] = message.content or capabilities.call_content
        calls = shaped["tool_calls"] = []
        as_text = capabilities.arguments == "text"
        for call in message.tool_calls:
            arguments = (call.arguments or "{}") if as_text else _as_object(call.arguments, changes)
            function = {"name": call.name, "arguments": arguments}
            calls.append({"id": call.id, "type": "function", "function": function})
    elif message.role == "tool":
        shaped["tool_call_id"] = message.tool_call_id or ""
    if message.name:
        shaped["name"] = message.name
    if message.reasoning:
        field = capabilities.call_reasoning_field if message.tool_calls else capabilities.reasoning_field
        if field == REASONING_PART:
            thinking = {"type": "thinking", "thinking": message.reasoning}
            shaped["content"] = [thinking, {"type": "text", "text": message.content}]
        elif field:
            shaped[field] = message.reasoning
    return {**message.extra, **shaped} if message.extra else shaped


def _as_object(arguments: str, changes: list[Change]) -> dict[str, Any]:
    try:
        return _decode_object(arguments)
    except (ValueError, RecursionError):
        if not arguments.strip():
            return {}
        changes.append(_ARGUMENTS)
        return {"arguments": arguments}


def _with_object_text(call: ToolCall, changes: list[Change]) -> ToolCall:
    """Servers parse the arguments themselves, and refuse what is not an object."""
    before = len(changes)
    parsed = _as_object(call.arguments, changes)
    if parsed and len(changes) == before:
        return call
    return replace(call, arguments=to_json(parsed))
