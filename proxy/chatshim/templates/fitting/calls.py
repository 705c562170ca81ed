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

_NINE_CHARACTERS = re.compile(r"[A-Za-z0-9]{9}")


def with_text(message: Message, text: str) -> Message:
    """Returns the message with a paragraph added at its end."""
    return replace(
        message,
        content=message.content + SEPARATOR + text if message.content else text,
        parts=message.parts and (*message.parts, {"type": "text", "text": text}),
    )


class CallFitter:
    """Fits the calls and results of one chat, and adds what it did to `changes`."""

    def __init__(
        self, capabilities: TemplateCapabilities, notation: ToolNotation, changes: list[Change]
    ) -> None:
        self.capabilities, self.notation, self.changes = capabilities, notation, changes
        self._used_ids: set[str] = set()

    def fit(self, messages: list[Message]) -> list[Message]:
        capabilities = self.capabilities
        if not capabilities.shows_ids:
            messages = self._order_results(messages)
        takes_any_result = capabilities.results == "anywhere" and not capabilities.names_results
        has_own_ids = any(own_call_id(call.id, call.name) for each in messages for call in each.tool_calls)
        if has_own_ids or capabilities.ids != "any" or not takes_any_result:
            messages = self._pair_results(messages)
        if not capabilities.renders_calls:
            return [self._calls_as_text(each) if each.tool_calls else each for each in messages]
        if capabilities.call_text != "content" and not capabilities.text_slot:
            messages = [turn for message in messages for turn in self._move_call_text(message)]
        if capabilities.parallel_calls != "together":
            messages = self._split_calls(messages)
        return messages

    def _order_results(self, messages: list[Message]) -> list[Message]:
        """Sorts each run of results by the order of their calls. One that answers no call keeps its place."""
        answered_ids = [message.tool_call_id for message in messages if message.role == "tool"]
        if answered_ids == [call.id for message in messages for call in message.tool_calls]:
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
                    self.changes.append(_ORDER)
            for message in run:
                positions |= {call.id: deque() for call in message.tool_calls}
                for call in message.tool_calls:
                    positions[call.id].append(next(counter))
            ordered += run
        return ordered

    def _pair_results(self, messages: list[Message]) -> list[Message]:
        """Gives each result its call's id and name, or makes it a user turn."""
        results, names_results = self.capabilities.results, self.capabilities.names_results
        fitted = []
        # The latest turn's unanswered calls, by the client's id, which some clients repeat. Earliest last.
        waiting: dict[str, list[ToolCall]] = {}
        follows_calls = False
        for message in messages:
            if message.tool_calls:
                calls = tuple(map(self._with_fitting_id, message.tool_calls))
                waiting, follows_calls = {}, True
                for sent, call in zip(reversed(message.tool_calls), reversed(calls), strict=True):
                    waiting.setdefault(sent.id, []).append(call)
                if calls != message.tool_calls:
                    message = replace(message, tool_calls=calls)
                    self.changes.append(_IDS)
            elif message.role != "tool":
                follows_calls = False
            else:
                answered = _take_call(waiting, message.tool_call_id)
                name = message.name or (answered.name if answered else None)
                if results == "dropped" or (results == "paired" and not (answered and follows_calls)):
                    message, follows_calls = self._result_as_text(replace(message, name=name)), False
                elif answered and (names_results or answered.id != message.tool_call_id):
                    name = name if names_results else message.name
                    message = replace(message, tool_call_id=answered.id, name=name)
            fitted.append(message)
        return fitted

    def _with_fitting_id(self, call: ToolCall) -> ToolCall:
        """Restores the id that the model wrote, if known, so that the prompt extends what it generated.

        A new id depends only on earlier calls, so it stays the same as the chat grows.
        """
        style, used = self.capabilities.ids, self._used_ids
        own = own_call_id(call.id, call.name)
        new = own or call.id
        may_repeat = style == "any" or (own and style == "nine")
        if style == "named":
            prefix = f"functions.{call.name}:"
            if not (new.startswith(prefix) and new[len(prefix) :].isdigit()):
                new = f"{prefix}{len(used)}"
        elif (new in used and not may_repeat) or (style == "nine" and not _NINE_CHARACTERS.fullmatch(new)):
            new = blake2s(b"%d" % len(used), digest_size=5).hexdigest()[:9]
        used.add(new)
        return ToolCall(new, call.name, call.arguments)

    def _result_as_text(self, result: Message) -> Message:
        self.changes.append(_WRITE_RESULT)
        text = self.notation.write_result(result)
        media = tuple(part for part in result.parts if part["type"] != "text")
        return Message("user", text, parts=media and ({"type": "text", "text": text}, *media))

    def _calls_as_text(self, message: Message) -> Message:
        self.changes.append(_WRITE_CALLS)
        return with_text(replace(message, tool_calls=()), self.notation.write_calls(message.tool_calls))

    def _move_call_text(self, message: Message) -> list[Message]:
        """Moves the text beside calls into their reasoning, or into a turn of its own."""
        if not (message.tool_calls and message.content):
            return [message]
        calls = replace(message, content="", parts=())
        if self.capabilities.call_text == "reasoning":
            self.changes.append(_AS_REASONING)
            calls.reasoning = (
                SEPARATOR.join(filter(None, (message.reasoning, message.content.strip()))) or None
            )
        elif message.content.strip():
            self.changes.append(_SPLIT_TEXT)
            return [replace(message, tool_calls=(), reasoning=None), calls]
        return [calls]

    def _split_calls(self, messages: list[Message]) -> list[Message]:
        """Gives each of several calls its own turn. If interleaved, that turn goes just before its result."""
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
                if self.capabilities.parallel_calls == "interleaved":
                    held = {turn.tool_calls[0].id: turn for turn in turns}
                else:
                    fitted += turns
                self.changes.append(_SPLIT_CALLS)
                continue
            if message.tool_call_id in held:
                fitted.append(held.pop(message.tool_call_id))
            fitted.append(message)
        return [*fitted, *held.values()]


def _take_call(waiting: dict[str, list[ToolCall]], call_id: str | None) -> ToolCall | None:
    """Removes and returns the call that a result answers. A result with no id answers the earliest."""
    call_id = call_id or next(reversed(waiting), "")
    if call_id not in waiting:
        return None
    calls = waiting[call_id]
    if len(calls) == 1:
        del waiting[call_id]
    return calls.pop()
