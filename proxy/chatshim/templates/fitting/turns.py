"""Fits the order and roles of turns to a template. The client's own messages are never changed."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from chatshim.request import Change, Message
from chatshim.templates.capabilities import Repair, TemplateCapabilities, ToolNotation
from chatshim.templates.fitting.calls import SEPARATOR, CallFitter, with_text

_DEVELOPER = Change("developer-role", "Developer turns became system turns.")
_JOIN_SYSTEM = Change("join-system", "The leading system turns were joined.")
_LATE_SYSTEM = Change("late-system", "A later system turn became a user turn where it stood.")
_FOLD_SYSTEM = Change("fold-system", "The template would lose the system turn, so it went into a user turn.")
_NAMES = Change("speaker-name", "The template drops names, so they were written before the text.")
_MERGE = Change("merge-turns", "Neighbouring turns of one role were merged.")
_INSERT = Change("insert-turn", "An empty turn was added where the template needs one.")
_FILL = Change("empty-content", "The template refuses empty content, so a blank stands in for it.")
_LEAD = Change("leading-space", "The template writes the space before an answer, so that was not repeated.")
_REASONING = Change("drop-reasoning", "The template has no place for earlier reasoning.")


class TurnFitter:
    """Fits the turns of one chat, and collects what it did in `changes`."""

    def __init__(self, capabilities: TemplateCapabilities, notation: ToolNotation) -> None:
        self.capabilities = capabilities
        self.changes: list[Change] = []
        self._notation = notation

    def fit(self, sent: list[Message], tool_description: str) -> list[Message]:
        """Returns the fitted messages. A `tool_description` is added to the system turn."""
        capabilities = self.capabilities
        messages = self._fit_system_turns(sent)
        if tool_description:
            system, rest = _split_system(messages)
            messages = [with_text(system[0] if system else Message("system"), tool_description), *rest]
        if capabilities.needs_user and not any(message.role == "user" for message in messages):
            system, rest = _split_system(messages)
            messages = [*system, Message("user"), *rest]
            self.changes.append(_INSERT)
        messages = [self._fit_name(message) if message.name else message for message in messages]
        if capabilities.answer_lead:
            messages[:-1] = map(self._without_lead, messages[:-1])
        if any(message.tool_calls or message.role == "tool" for message in messages):
            if capabilities.text_slot or capabilities.call_text == "reasoning":
                # Some clients send the text before a call as a turn of its own, which reads as an answer.
                messages = self._repair_order(messages, {("assistant", "call"): "merge"})
            messages = CallFitter(capabilities, self._notation, self.changes).fit(messages)
        if capabilities.system != "kept" and messages and messages[0].role == "system":
            messages = self._fold_system(messages)
        if capabilities.repairs:
            messages = self._repair_order(messages, capabilities.repairs)
        if capabilities.fillers:
            messages = [self._fill_empty(message) for message in messages]
        if not capabilities.reasoning_field and any(m.reasoning and m.role == "assistant" for m in sent):
            self.changes.append(_REASONING)
        return messages

    def _fit_system_turns(self, messages: list[Message]) -> list[Message]:
        leading: list[Message] = []
        rest: list[Message] = []
        for message in messages:
            if message.role == "developer":
                message = replace(message, role="system")
                self.changes.append(_DEVELOPER)
            if message.role == "system" and not rest:
                leading.append(message)
            elif message.role != "system" or self.capabilities.late_system:
                rest.append(message)
            else:
                rest.append(replace(message, role="user"))
                self.changes.append(_LATE_SYSTEM)
        if len(leading) > 1:
            leading = [_merged(leading)]
            self.changes.append(_JOIN_SYSTEM)
        return leading + rest

    def _fit_name(self, message: Message) -> Message:
        if message.role == "tool" or message.role in self.capabilities.named_roles:
            return message
        self.changes.append(_NAMES)
        return _name_in_text(message)

    def _without_lead(self, message: Message) -> Message:
        """Removes the whitespace that a model generates before its answer, as its template taught it to."""
        lead = self.capabilities.answer_lead
        if message.role != "assistant" or not message.content.startswith(lead):
            return message
        self.changes.append(_LEAD)
        return replace(message, content=message.content.removeprefix(lead))

    def _fold_system(self, messages: list[Message]) -> list[Message]:
        """Moves the leading system turn into a user turn."""
        system, *rest = messages
        at = 0
        if self.capabilities.system == "kept-before-user":
            if messages[-1].role == "user":
                return messages
            # Such a template writes it in the last user turn. Doing the same keeps the prompt's prefix.
            at = max((index for index, message in enumerate(rest) if message.role == "user"), default=0)
        self.changes.append(_FOLD_SYSTEM)
        system = replace(_name_in_text(system), role="user")
        if rest and rest[at].role == "user":
            rest[at] = _merged([system, rest[at]])
            return rest
        return [system, *rest]

    def _repair_order(self, messages: list[Message], repairs: dict[tuple[str, str], Repair]) -> list[Message]:
        runs: list[list[Message]] = []
        previous = "start"
        for message in messages:
            kind = "call" if message.tool_calls else message.role
            repair = repairs.get((previous, kind))
            if repair is None:
                runs.append([message])
            elif repair == "merge":
                runs[-1].append(message)
                self.changes.append(_MERGE)
            else:
                runs += [Message(repair)], [message]
                self.changes.append(_INSERT)
            if kind != "system" or previous != "start":
                previous = kind
        return [_merged(run) if len(run) > 1 else run[0] for run in runs]

    def _fill_empty(self, message: Message) -> Message:
        filler = self.capabilities.fillers.get(message.role)
        if filler is None or message.content or message.tool_calls or message.parts:
            return message
        self.changes.append(_FILL)
        return replace(message, content=filler)


def _split_system(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """Returns the leading system turn, if there is one, and the other turns."""
    return (messages[:1], messages[1:]) if messages and messages[0].role == "system" else ([], messages)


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


def _merged(run: Sequence[Message]) -> Message:
    """Returns one turn with all that these neighbouring turns say. Only the last of them can hold calls."""
    run = [_name_in_text(message) for message in run]
    parts: list[dict[str, Any]] = []
    if any(message.parts for message in run):
        for message in run:
            parts += message.parts or ([{"type": "text", "text": message.content}] if message.content else [])
    return Message(
        run[-1].role,
        SEPARATOR.join(message.content for message in run if message.content),
        reasoning=SEPARATOR.join(message.reasoning for message in run if message.reasoning) or None,
        tool_calls=run[-1].tool_calls,
        parts=tuple(parts),
        extra={key: value for message in run for key, value in (message.extra or {}).items()} or None,
    )
