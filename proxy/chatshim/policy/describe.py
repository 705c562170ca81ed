"""Tells the model the schema of its answer: a grammar enforces the shape, but cannot say what fields mean."""

import re
from typing import Any

from msgspec.structs import replace

from chatshim.grammar import Compiled
from chatshim.json_values import spaced_json
from chatshim.request import Change, Message, Request
from chatshim.templates.fitting.calls import with_text

SHORT_TURN = 2000
"""Characters. A schema before a longer turn would cost the server much of what it has cached."""

_JSON_START = re.compile(r"\s*[{[]")
_ANY_OBJECT = {"type": "object"}
_DESCRIBED = Change("json-describe", "The form of the answer was written into a user turn.")


def describe(
    request: Request, messages: list[Message], answer: Compiled, changes: list[Change]
) -> list[Message]:
    """Returns the messages with the JSON schema that the client asked for in a user turn.

    That is the last one, or the one that held it in the chat's last request, so the server's cache holds.
    """
    constraint = request.constraint
    if constraint is None or constraint.kind != "json" or request.tool_choice == "required":
        return messages
    changes.append(_DESCRIBED)
    text = "Unless you call a tool, answer" if request.tools else "Answer"
    text += f" with {_description(constraint.value)}"
    if constraint.description:
        text = f"{constraint.description}\n{text}"

    place = len(messages) - 1
    if request.tools and messages[place].role == "tool":
        # Each step of a loop of calls then extends the prompt of the step before.
        place = next((at for at in range(place, -1, -1) if messages[at].role == "user"), place)
    if messages[place].role != "user":
        return [*messages, Message("user", text)]
    place = _first_asked(messages, place, answer)
    turn = messages[place]
    if constraint.value != _ANY_OBJECT and len(turn.content) <= SHORT_TURN and not turn.parts:
        # A model that reads the schema last tends to answer from the schema and not from the question.
        turn = replace(turn, content=f"{text}\n\n{turn.content}")
    else:
        turn = with_text(turn, text)
    return [*messages[:place], turn, *messages[place + 1 :]]


def _first_asked(messages: list[Message], last: int, answer: Compiled) -> int:
    """Returns the user turn since which every answer has been JSON, if the latest one fits this schema."""
    first = last
    for place in reversed(range(last)):
        turn = messages[place]
        if turn.role == "assistant" and not turn.tool_calls and not _JSON_START.match(turn.content):
            break
        if turn.role == "user" and messages[place + 1].role == "assistant":
            first = place
    if first == last or answer.find_error(messages[last - 1].content):
        return last
    return first


def _description(schema: Any) -> str:
    if schema == _ANY_OBJECT:
        # With no schema to end the object, a small model otherwise makes up keys until the limit.
        return "a JSON object that has only the keys that the answer needs."
    # With spaces, since a model that is shown compact JSON writes it, and then copies numbers less well.
    return f"JSON that fits this schema:\n{spaced_json(schema)}"
