"""A grammar shapes the answer, but only the prompt can tell the model what the fields mean."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from chatshim.request import Change, Message, Request
from chatshim.templates.calls import with_text

SHORT_TURN = 2000
"""Characters. A schema before a longer turn would cost the server much of what it has cached."""

_DESCRIBED = Change("json-describe", "The form of the answer was written into the last user turn.")
# A small model that is given no keys otherwise makes up new ones without end.
_ANY_OBJECT = 'Answer with a JSON object that has only the keys asked for, or else just {"answer": ...}.'
_LABELS = frozenset({"type", "title", "description"})
_FLAT_KEYWORDS = _LABELS | {"properties", "required", "additionalProperties", "$schema"}
_SCALARS = ("string", "integer", "number", "boolean")
_WORD = re.compile(r"\w+")


def describe(
    request: Request, messages: list[Message], changes: list[Change], *, is_unguided: bool
) -> list[Message]:
    """Only the last user turn changes, so that the server's prefix cache keeps all before it.

    `is_unguided`: the grammar alone will not lead the model, being relaxed or leaving it to think or choose.
    """
    constraint = request.constraint
    if constraint is None or constraint.kind != "json" or request.tool_choice == "required":
        return messages
    changes.append(_DESCRIBED)
    place = len(messages) - 1
    if request.tools and messages[place].role == "tool":
        # Each step of a loop of calls then extends the prompt of the step before.
        place = next((at for at in range(place, -1, -1) if messages[at].role == "user"), place)
    turn, schema = messages[place], constraint.value
    is_short = len(turn.content) <= SHORT_TURN and not turn.parts

    if is_any := schema == {"type": "object"}:
        text = _ANY_OBJECT
    elif is_unguided or not _is_flat(schema):
        text = f"Answer with JSON that fits this schema:\n{_spaced(schema)}"
    else:
        text = _in_words(schema, turn.content if is_short else "")
    if request.tools:
        text = f"Unless you call a tool, {text[0].lower()}{text[1:]}"
    if constraint.description:
        text = f"{constraint.description}\n{text}"

    if turn.role != "user":
        return [*messages, Message("user", text)]
    if is_short and not is_any:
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


def _in_words(schema: dict[str, Any], question: str) -> str:
    """A small model that is shown a schema copies its descriptions as values."""
    lines = [schema.get("description")]
    for key, member in schema["properties"].items():
        rules = {keyword: value for keyword, value in member.items() if keyword not in _LABELS}
        if "enum" in rules and _names_one(question, rules["enum"]):
            del rules["enum"]  # Given the list, it takes the first value and not the one named.
        if description := member.get("description"):
            lines.append(f"Use the key {key} for: {description}")
        if rules:
            lines.append(f"The value of {key} must fit: {_spaced(rules)}")
    lines.append(f"Answer in JSON with the keys: {', '.join(schema['properties'])}.")
    return "\n".join(filter(None, lines))


def _names_one(question: str, values: list[Any]) -> bool:
    said = _words(question)
    return any(_words(value) in said for value in values if isinstance(value, str) and _WORD.search(value))


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.lower()))} "


def _spaced(value: Any) -> str:
    """A model that is shown compact JSON writes it, and then copies numbers less well."""
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
