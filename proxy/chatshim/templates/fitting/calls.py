"""Fits earlier tool calls and their results to a template."""

import re
from collections import deque
from hashlib import blake2s
from itertools import count, groupby

from msgspec.structs import replace

from chatshim.request import Change, Message, ToolCall
from chatshim.templates.call_ids import own_call_id
from chatshim.templates.capabilities import TemplateCapabilities, ToolNotation

SEPARATOR = "\n\n"

_IDS = Change("tool-call-ids", "Tool call ids were rewritten in the form that the template needs.")
_WRITE_CALLS = Change("calls-as-text", "The template cannot render tool calls, so they were written as text.")
_WRITE_RESULT = Change("result-as-text", "A tool result that the template cannot render became a user turn.")
_SPLIT_TEXT = Change("split-call-text", "The template loses text beside calls, so that got its own turn.")
_AS_REASONING = Change(
    "call-text-as-reasoning", "The template loses text beside calls, so that was added to their reasoning."
)
_ORDER = Change("order-results", "The template shows no call ids, so results were put in their calls' order.")
_SPLIT_CALLS = Change("split-calls", "The template takes one call per turn, so each got its own.")

_NINE = re.compile(r"[A-Za-z0-9]{9}")


def with_text(message: Message, text: str) -> Message:
    """The message with a paragraph added at its end."""
    return replace(
        message,
        content=message.content + SEPARATOR + text if message.content else text,
        parts=message.parts and (*message.parts, {"type": "text", "text": text}),
    )


def fit_calls(
    messages: list[Message], notation: ToolNotation, capabilities: TemplateCapabilities, changes: list[Change]
) -> list[Message]:
    if not capabilities.shows_ids:
        messages = _order_results(messages, changes)
    has_own_ids = any(own_call_id(call.id, call.name) for each in messages for call in each.tool_calls)
    if (
        capabilities.results != "anywhere"
        or capabilities.ids != "any"
        or capabilities.names_results
        or has_own_ids
    ):
        messages = _pair_results(messages, notation, capabilities, changes)
    if not capabilities.renders_calls:
        return [_calls_in_text(each, notation, changes) if each.tool_calls else each for each in messages]
    if capabilities.call_text != "content" and not capabilities.text_slot:
        move_text = _split_text if capabilities.call_text == "own-turn" else _text_as_reasoning
        messages = move_text(messages, changes)
    if capabilities.several_calls != "together":
        messages = _split_calls(messages, capabilities.several_calls == "interleaved", changes)
    return messages


def _order_results(messages: list[Message], changes: list[Change]) -> list[Message]:
    """Sorts each run of results by the order of their calls. One that answers no call keeps its place."""
    answering = [message.tool_call_id for message in messages if message.role == "tool"]
    if answering == [call.id for message in messages for call in message.tool_calls]:
        return messages
    ordered: list[Message] = []
    # By id, the positions of its calls in the latest turn that has any, since some clients repeat ids.
    positions: dict[str | None, deque[int]] = {}
    counter = count()
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        run = list(group)
        if are_results:
            ranks = {
                at: waiting.popleft()
                for at, result in enumerate(run)
                if (waiting := positions.get(result.tool_call_id))
            }
            moves = dict(zip(ranks, sorted(ranks, key=ranks.__getitem__), strict=True))
            if any(at != source for at, source in moves.items()):
                run = [run[moves.get(at, at)] for at in range(len(run))]
                changes.append(_ORDER)
        for message in run:
            positions |= {call.id: deque() for call in message.tool_calls}
            for call in message.tool_calls:
                positions[call.id].append(next(counter))
        ordered += run
    return ordered


def _pair_results(
    messages: list[Message], notation: ToolNotation, capabilities: TemplateCapabilities, changes: list[Change]
) -> list[Message]:
    """Gives each result its call's id and name, or makes it a user turn."""
    fitted = []
    used_ids: set[str] = set()
    # The latest turn's unanswered calls, by the client's id, which some clients repeat. Earliest last.
    waiting: dict[str, list[ToolCall]] = {}
    adjacent = False
    for message in messages:
        if message.tool_calls:
            calls = tuple([_with_fitting_id(call, used_ids, capabilities) for call in message.tool_calls])
            waiting, adjacent = {}, True
            for sent, call in zip(reversed(message.tool_calls), reversed(calls), strict=True):
                waiting.setdefault(sent.id, []).append(call)
            if calls != message.tool_calls:
                message = replace(message, tool_calls=calls)
                changes.append(_IDS)
        elif message.role != "tool":
            adjacent = False
        else:
            answered = _take_call(waiting, message.tool_call_id)
            name = message.name or (answered.name if answered else None)
            if capabilities.results == "dropped" or (
                capabilities.results == "paired" and not (answered and adjacent)
            ):
                text = notation.write_result(replace(message, name=name))
                media = message.parts and tuple(part for part in message.parts if part["type"] != "text")
                message = Message("user", text, parts=media and ({"type": "text", "text": text}, *media))
                adjacent = False
                changes.append(_WRITE_RESULT)
            elif answered and (capabilities.names_results or answered.id != message.tool_call_id):
                name = name if capabilities.names_results else message.name
                message = replace(message, tool_call_id=answered.id, name=name)
        fitted.append(message)
    return fitted


def _take_call(waiting: dict[str, list[ToolCall]], call_id: str | None) -> ToolCall | None:
    """A result with no id answers the earliest call."""
    call_id = call_id or next(reversed(waiting), "")
    if call_id not in waiting:
        return None
    calls = waiting[call_id]
    if len(calls) == 1:
        del waiting[call_id]
    return calls.pop()


def _with_fitting_id(call: ToolCall, used: set[str], capabilities: TemplateCapabilities) -> ToolCall:
    """The id that the model wrote, where that is known, so that the prompt extends what it generated.

    A new id depends only on earlier calls, so it stays the same as the chat grows.
    """
    own = own_call_id(call.id, call.name)
    new = own or call.id
    may_repeat = capabilities.ids == "any" or (own and capabilities.ids == "nine")
    if capabilities.ids == "named":
        prefix = f"functions.{call.name}:"
        if not (new.startswith(prefix) and new[len(prefix) :].isdigit()):
            new = f"{prefix}{len(used)}"
    elif (new in used and not may_repeat) or (capabilities.ids == "nine" and not _NINE.fullmatch(new)):
        new = blake2s(b"%d" % len(used), digest_size=5).hexdigest()[:9]
    used.add(new)
    return call if new is call.id else ToolCall(new, call.name, call.arguments)


def _calls_in_text(message: Message, notation: ToolNotation, changes: list[Change]) -> Message:
    changes.append(_WRITE_CALLS)
    return with_text(replace(message, tool_calls=()), notation.write_calls(message.tool_calls))


def _split_text(messages: list[Message], changes: list[Change]) -> list[Message]:
    fitted = []
    for message in messages:
        if message.tool_calls and message.content:
            if not message.content.isspace():
                fitted.append(replace(message, tool_calls=(), reasoning=None))
                changes.append(_SPLIT_TEXT)
            message = replace(message, content="", parts=())
        fitted.append(message)
    return fitted


def _text_as_reasoning(messages: list[Message], changes: list[Change]) -> list[Message]:
    fitted = []
    for message in messages:
        if message.tool_calls and message.content:
            reasoning = SEPARATOR.join(filter(None, (message.reasoning, message.content.strip())))
            message = replace(message, content="", parts=(), reasoning=reasoning or None)
            changes.append(_AS_REASONING)
        fitted.append(message)
    return fitted


def _split_calls(messages: list[Message], interleave: bool, changes: list[Change]) -> list[Message]:
    """With `interleave`, each call is held back until its result, which the template labels by position."""
    fitted: list[Message] = []
    held: dict[str | None, Message] = {}
    for message in messages:
        if held and message.role != "tool":
            fitted += held.values()
            held = {}
        if len(message.tool_calls) > 1:
            first, *others = message.tool_calls
            turns = [replace(message, tool_calls=(first,))]
            turns += [Message("assistant", tool_calls=(call,)) for call in others]
            if interleave:
                held = {turn.tool_calls[0].id: turn for turn in turns}
            else:
                fitted += turns
            changes.append(_SPLIT_CALLS)
            continue
        if message.tool_call_id in held:
            fitted.append(held.pop(message.tool_call_id))
        fitted.append(message)
    return [*fitted, *held.values()]
