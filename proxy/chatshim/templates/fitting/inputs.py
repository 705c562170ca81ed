"""Turns a chat into the inputs of a template: the plain dicts, lists and variables that it reads."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from chatshim.request import Change, Message, Tool, ToolCall
from chatshim.templates.call_ids import is_random_call_id
from chatshim.templates.capabilities import REASONING_PART, TemplateCapabilities, TextSlot, ToolNotation
from chatshim.templates.fitting.call_text import insert_texts, placeholder
from chatshim.templates.fitting.turns import TurnFitter
from chatshim.templates.rendering.functions import to_json
from chatshim.templates.rendering.template import Template
from chatshim.templates.rendering.variables import DATE_FORMATS, Today

_ARGUMENTS = Change(
    "tool-arguments", 'Arguments that are not a JSON object were put under the key "arguments".'
)
_INSERT_TEXT = Change(
    "insert-call-text", "The template loses text beside calls, so that was inserted before them."
)
_BLANK = Change("blank-reasoning", "Calls keep the empty reasoning block that they were generated after.")
_CLOSE = Change("close-turn", "An empty user turn was added to close the final assistant turn.")

CALLER_VARIABLES: dict[str, Callable[[list[Tool]], str]] = {
    "functions": lambda tools: to_json([tool.function for tool in tools], indent=4),
    "datetime": lambda _: str(Today(DATE_FORMATS["datetime"])),
}
"""Variables that some templates expect their caller to set."""

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class FittedChat(Struct):
    """A chat that is ready to be rendered, and the changes that made it so."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None
    changes: list[Change]
    variables: dict[str, str]
    text_slot: TextSlot | None
    call_texts: list[str]
    """The texts beside calls, which the template does not see. They go into `text_slot` after rendering."""
    ends_in_filler: bool = False
    """Whether the final turn was empty, so that its content is no prefill."""
    closing_turn: dict[str, Any] | None = None
    """An empty user turn, if nothing else makes the template close the final turn."""
    blank_reasoning_field: str | None = None
    """The field in which a blank makes the template keep the empty block that turns thinking off."""

    def render(self, template: Template, variables: Mapping[str, Any], add_generation_prompt: bool) -> str:
        messages = self.messages
        if self.blank_reasoning_field and variables.get("enable_thinking") is False:
            messages = [self._with_blank_reasoning(turn, self.blank_reasoning_field) for turn in messages]
        if add_generation_prompt and self.closing_turn:
            messages = [*messages, self.closing_turn]
            if _CLOSE not in self.changes:
                self.changes.append(_CLOSE)
        prompt = template.render(
            messages, tools=self.tools, add_generation_prompt=add_generation_prompt, variables=variables
        )
        return (
            insert_texts(prompt, self.call_texts, self.text_slot)
            if self.text_slot and self.call_texts
            else prompt
        )

    def _with_blank_reasoning(self, turn: dict[str, Any], field: str) -> dict[str, Any]:
        """Only calls that chatshim parsed are known to have been generated after such a block."""
        if field in turn or "tool_calls" not in turn or not is_random_call_id(turn["tool_calls"][0]["id"]):
            return turn
        if _BLANK not in self.changes:
            self.changes.append(_BLANK)
        return {**turn, field: "\n"}


def fit(
    sent: list[Message],
    tools: list[Tool],
    notation: ToolNotation,
    capabilities: TemplateCapabilities,
    tool_description: str = "",
) -> FittedChat:
    """Fits a chat for chatshim's own rendering."""
    fitter = TurnFitter(capabilities, notation)
    messages, changes = fitter.fit(sent, tool_description), fitter.changes
    turns = [_as_dict(message, capabilities, changes) for message in messages]
    if field := capabilities.required_reasoning_field:
        turns = [{field: "", **turn} if turn["role"] == "assistant" else turn for turn in turns]
    call_texts = _take_call_texts(turns, capabilities, changes) if capabilities.text_slot else []
    for turn in turns if capabilities.roles_needing_parts else ():
        if turn["role"] in capabilities.roles_needing_parts and isinstance(turn["content"], str):
            turn["content"] = [{"type": "text", "text": turn["content"]}]

    listed = [{"type": "function", "function": tool.function} for tool in tools]
    tool_list = listed if tools or capabilities.needs_tool_list else None
    variables = {name: CALLER_VARIABLES[name](tools) for name in capabilities.required_variables}
    fitted = FittedChat(
        turns, tool_list, [*dict.fromkeys(changes)], variables, capabilities.text_slot, call_texts
    )
    if capabilities.drops_empty_reasoning:
        fitted.blank_reasoning_field = capabilities.call_reasoning_field
    if sent and not sent[-1].content:
        fitted.ends_in_filler = messages[-1].content == capabilities.fillers.get(messages[-1].role)
    if not capabilities.closes_final and messages and messages[-1].role == "assistant":
        fitted.closing_turn = fit([Message("user")], [], notation, capabilities).messages[0]
    return fitted


def fit_for_server(
    sent: list[Message], notation: ToolNotation, capabilities: TemplateCapabilities, tool_description: str
) -> tuple[list[Message], list[Change]]:
    """Fits a chat for a server that renders it, where no text can be inserted afterwards."""
    fitter = TurnFitter(replace(capabilities, text_slot=None), notation)
    messages = [
        replace(
            each, tool_calls=tuple(_with_object_arguments(call, fitter.changes) for call in each.tool_calls)
        )
        for each in fitter.fit(sent, tool_description)
    ]
    return messages, [*dict.fromkeys(fitter.changes)]


def _take_call_texts(
    turns: list[dict[str, Any]], capabilities: TemplateCapabilities, changes: list[Change]
) -> list[str]:
    """Removes the text from each turn with calls, and puts a placeholder for it on the turn's first call."""
    texts: list[str] = []
    for turn in turns:
        if "tool_calls" in turn and isinstance(text := turn["content"], str):
            turn["content"] = capabilities.call_content
            if text.strip():
                turn["tool_calls"][0]["function"]["name"] += placeholder(len(texts))
                texts.append(text)
                changes.append(_INSERT_TEXT)
    return texts


def _as_dict(message: Message, capabilities: TemplateCapabilities, changes: list[Change]) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        turn["content"] = message.content or capabilities.call_content
        calls = turn["tool_calls"] = []
        as_text = capabilities.arguments == "text"
        for call in message.tool_calls:
            arguments = (call.arguments or "{}") if as_text else _as_object(call.arguments, changes)
            function = {"name": call.name, "arguments": arguments}
            calls.append({"id": call.id, "type": "function", "function": function})
    elif message.role == "tool":
        turn["tool_call_id"] = message.tool_call_id or ""
    if message.name:
        turn["name"] = message.name
    if message.reasoning:
        field = capabilities.call_reasoning_field if message.tool_calls else capabilities.reasoning_field
        if field == REASONING_PART:
            thinking = {"type": "thinking", "thinking": message.reasoning}
            turn["content"] = [thinking, {"type": "text", "text": message.content}]
        elif field:
            turn[field] = message.reasoning
    return {**message.extra, **turn} if message.extra else turn


def _as_object(arguments: str, changes: list[Change]) -> dict[str, Any]:
    try:
        return _decode_object(arguments)
    except (ValueError, RecursionError):
        if not arguments.strip():
            return {}
        changes.append(_ARGUMENTS)
        return {"arguments": arguments}


def _with_object_arguments(call: ToolCall, changes: list[Change]) -> ToolCall:
    """Makes the arguments a JSON object's text, since servers parse them and refuse anything else."""
    before = len(changes)
    parsed = _as_object(call.arguments, changes)
    return call if parsed and len(changes) == before else replace(call, arguments=to_json(parsed))
