"""Fits the order and roles of turns to a template. The client's own messages are never changed."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from chatshim.request import Change, Message
from chatshim.templates.capabilities import Repair, TemplateCapabilities, ToolNotation
from chatshim.templates.fitting.calls import SEPARATOR, fit_calls, with_text

_DEVELOPER = Change("developer-role", "Developer turns became system turns.")
_JOIN_SYSTEM = Change("join-system", "The leading system turns were joined.")
_LATE_SYSTEM = Change("late-system", "A later system turn became a user turn where it stood.")
_FOLD_SYSTEM = Change("fold-system", "The template would lose the system turn, so it went into a user turn.")
_NAMES = Change("speaker-name", "The template drops names, so they were written before the text.")
_MERGE = Change("merge-turns", "Neighbouring turns of one role were merged.")
_INSERT = Change("insert-turn", "An empty turn was added where the template needs one.")
_FILL = Change("empty-content", "The template refuses empty content, so a blank stands in for it.")
_REASONING = Change("drop-reasoning", "The template has no place for earlier reasoning.")


def fit_turns(
    messages: list[Message],
    description: str,
    notation: ToolNotation,
    capabilities: TemplateCapabilities,
    changes: list[Change],
) -> list[Message]:
    """`description` is that of the tools, where the template does not list them."""
    instructions = names = calls = reasoning = False
    for index, message in enumerate(messages):
        role = message.role
        if role == "assistant":
            if message.tool_calls:
                calls = True
            if message.reasoning:
                reasoning = True
        elif role == "tool":
            calls = True
            continue
        elif role != "user" and (index or role == "developer"):
            instructions = True
        if message.name:
            names = True

    if instructions:
        messages = _fit_instructions(messages, capabilities, changes)
    if description:
        messages = _with_instruction(messages, description)
    if capabilities.needs_user and not any(message.role == "user" for message in messages):
        at = bool(messages) and messages[0].role == "system"
        messages = [*messages[:at], Message("user"), *messages[at:]]
        changes.append(_INSERT)
    if names:
        messages = _fit_names(messages, capabilities, changes)
    if calls:
        if capabilities.text_slot or capabilities.call_text == "reasoning":
            # Some clients send the text before a call as a turn of its own, which would be a final answer.
            messages = _repair_order(messages, {("assistant", "call"): "merge"}, changes)
        messages = fit_calls(messages, notation, capabilities, changes)
    if capabilities.system != "kept" and messages and messages[0].role == "system":
        messages = _fold_system(messages, capabilities, changes)
    if capabilities.repairs:
        messages = _repair_order(messages, capabilities.repairs, changes)
    if capabilities.fillers:
        messages = _fill_empty(messages, capabilities, changes)
    if reasoning and capabilities.reasoning_field is None:
        changes.append(_REASONING)
    return messages


def _fit_instructions(
    messages: list[Message], capabilities: TemplateCapabilities, changes: list[Change]
) -> list[Message]:
    leading: list[Message] = []
    rest: list[Message] = []
    for message in messages:
        if message.role == "developer":
            message = replace(message, role="system")
            changes.append(_DEVELOPER)
        if message.role != "system":
            rest.append(message)
        elif not rest:
            leading.append(message)
        elif capabilities.late_system:
            rest.append(message)
        else:
            rest.append(replace(message, role="user"))
            changes.append(_LATE_SYSTEM)
    if len(leading) > 1:
        leading = [_merged(leading)]
        changes.append(_JOIN_SYSTEM)
    return leading + rest


def _with_instruction(messages: list[Message], text: str) -> list[Message]:
    if messages and messages[0].role == "system":
        return [with_text(messages[0], text), *messages[1:]]
    return [Message("system", text), *messages]


def _fit_names(
    messages: list[Message], capabilities: TemplateCapabilities, changes: list[Change]
) -> list[Message]:
    fitted = []
    for message in messages:
        if message.name and message.role != "tool" and message.role not in capabilities.named_roles:
            message = _name_in_text(message)
            changes.append(_NAMES)
        fitted.append(message)
    return fitted


def _name_in_text(message: Message) -> Message:
    if not message.name:
        return message
    label = f"{message.name}:"
    return replace(
        message,
        name=None,
        content=f"{label} {message.content}" if message.content else label,
        parts=message.parts and ({"type": "text", "text": label}, *message.parts),
    )


def _fold_system(
    messages: list[Message], capabilities: TemplateCapabilities, changes: list[Change]
) -> list[Message]:
    system, *rest = messages
    at = 0
    if capabilities.system == "kept-before-user":
        if messages[-1].role == "user":
            return messages
        # Such a template writes it in the last user turn. Doing the same keeps the prompt's prefix.
        at = max((index for index, message in enumerate(rest) if message.role == "user"), default=0)
    changes.append(_FOLD_SYSTEM)
    system = replace(_name_in_text(system), role="user")
    if rest and rest[at].role == "user":
        rest[at] = _merged([system, rest[at]])
        return rest
    return [system, *rest]


def _repair_order(
    messages: list[Message], repairs: dict[tuple[str, str], Repair], changes: list[Change]
) -> list[Message]:
    fitted: list[Message] = []
    runs: dict[int, list[Message]] = {}
    previous = "start"
    for message in messages:
        kind = "call" if message.tool_calls else message.role
        repair = repairs.get((previous, kind))
        if repair is None:
            fitted.append(message)
        elif repair == "merge":
            runs.setdefault(len(fitted) - 1, [fitted[-1]]).append(message)
            changes.append(_MERGE)
        else:
            fitted += (Message(repair), message)
            changes.append(_INSERT)
        if kind != "system" or previous != "start":
            previous = kind
    for index, run in runs.items():
        fitted[index] = _merged(run)
    return fitted


def _merged(run: Sequence[Message]) -> Message:
    """One turn with all of the run's text. Only the last of a run can hold calls."""
    texts, reasoning = [], []
    parts: list[dict[str, Any]] = []
    extra: dict[str, Any] = {}
    has_media = False
    for message in map(_name_in_text, run):
        if message.content:
            texts.append(message.content)
        if message.reasoning:
            reasoning.append(message.reasoning)
        if message.extra:
            extra |= message.extra
        if message.parts:
            parts += message.parts
            has_media = True
        elif message.content:
            parts.append({"type": "text", "text": message.content})
    return Message(
        run[-1].role,
        SEPARATOR.join(texts),
        reasoning=SEPARATOR.join(reasoning) or None,
        tool_calls=run[-1].tool_calls,
        parts=tuple(parts) if has_media else (),
        extra=extra or None,
    )


def _fill_empty(
    messages: list[Message], capabilities: TemplateCapabilities, changes: list[Change]
) -> list[Message]:
    fitted = []
    for message in messages:
        if (
            not (message.content or message.tool_calls or message.parts)
            and message.role in capabilities.fillers
        ):
            message = replace(message, content=capabilities.fillers[message.role])
            changes.append(_FILL)
        fitted.append(message)
    return fitted
