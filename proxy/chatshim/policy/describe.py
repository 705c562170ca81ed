"""A grammar shapes the answer, but only the prompt can tell the model what the fields mean."""

from typing import Any

import msgspec
from msgspec.structs import replace

from chatshim.request import Change, Message, Request
from chatshim.templates.calls import with_text

SHORT_TURN = 2000
"""Characters. A schema before a longer turn would cost the server much of what it has cached."""

_DESCRIBED = Change("json-describe", "The form of the answer was written into the last user turn.")
# A small model that is given no keys otherwise makes up new ones without end.
_ANY_OBJECT = 'a JSON object that has only the keys asked for, or else just {"answer": ...}.'
_FLAT_KEYWORDS = frozenset({"type", "properties", "required", "additionalProperties", "title", "$schema"})
_SCALARS = ("string", "integer", "number", "boolean")


def describe(
    request: Request, messages: list[Message], changes: list[Change], *, is_unguided: bool
) -> list[Message]:
    """Only the last user turn changes, so that the server's prefix cache keeps all before it.

    `is_unguided`: the grammar alone will not lead the model, being relaxed or leaving it to think or choose.
    """
    constraint = request.constraint
    if constraint is None or constraint.kind != "json" or request.tool_choice == "required":
        return messages
    has_schema = constraint.value != {"type": "object"}
    schema = msgspec.json.encode(constraint.value).decode()
    if not has_schema:
        form = f"with {_ANY_OBJECT}"
    elif is_unguided or '"description":"' in schema or not _is_flat(constraint.value):
        form = f"with JSON that fits this schema:\n{schema}"
    else:
        # The grammar says the rest. A small model that is shown it answers with the first value it reads.
        form = f"in JSON with the keys: {', '.join(constraint.value['properties'])}."
    changes.append(_DESCRIBED)
    text = f"Unless you call a tool, answer {form}" if request.tools else f"Answer {form}"
    if constraint.description:
        text = f"{constraint.description}\n{text}"

    place = len(messages) - 1
    if request.tools and messages[place].role == "tool":
        # Each step of a loop of calls then extends the prompt of the step before.
        place = next((at for at in range(place, -1, -1) if messages[at].role == "user"), place)
    turn = messages[place]
    if turn.role != "user":
        return [*messages, Message("user", text)]
    if has_schema and len(turn.content) <= SHORT_TURN and not turn.parts:
        # A small model that reads the schema last answers from the schema and not from the question.
        turn = replace(turn, content=f"{text}\n\n{turn.content}")
    else:
        turn = with_text(turn, text)
    return [*messages[:place], turn, *messages[place + 1 :]]


def _is_flat(schema: Any) -> bool:
    """Whether it is an object of named scalars, all required."""
    if not isinstance(schema, dict) or not _FLAT_KEYWORDS.issuperset(schema):
        return False
    members = schema.get("properties")
    if (
        not members
        or schema.get("additionalProperties")
        or members.keys() != set(schema.get("required") or ())
    ):
        return False
    return all(
        isinstance(one, dict) and ("enum" in one or one.get("type") in _SCALARS) for one in members.values()
    )
