"""A grammar shapes the answer, but only the prompt can tell the model what the fields mean."""

import msgspec

from chatshim.request import Change, Constraint, Message, Request
from chatshim.templates.calls import with_text

_DESCRIBED = Change("json-describe", "The form of the answer was written after the last user turn.")


def describe(request: Request, messages: list[Message], changes: list[Change]) -> list[Message]:
    """The schema goes as late as it can, where it leaves the most of a cached prefix intact."""
    constraint = request.constraint
    if constraint is None or constraint.kind != "json" or request.tool_choice == "required":
        return messages
    changes.append(_DESCRIBED)
    text = _instruction(constraint, may_call=bool(request.tools))
    place = len(messages) - 1
    if request.tools and messages[place].role == "tool":
        # Each step of a loop of calls then extends the prompt of the step before.
        place = next((at for at in range(place, -1, -1) if messages[at].role == "user"), place)
    if messages[place].role != "user":
        return [*messages, Message("user", text)]
    return [*messages[:place], with_text(messages[place], text), *messages[place + 1 :]]


def _instruction(constraint: Constraint, *, may_call: bool) -> str:
    lead = "Unless you call a tool, answer" if may_call else "Answer"
    purpose = f"{constraint.description}\n" if constraint.description else ""
    if constraint.value == {"type": "object"}:
        # A small model that is given no keys otherwise makes up new ones without end.
        keys = 'only the keys asked for, or else just {"answer": ...}'
        return f"{purpose}{lead} with a JSON object that has {keys}."
    return (
        f"{purpose}{lead} with JSON that fits this schema:\n{msgspec.json.encode(constraint.value).decode()}"
    )
