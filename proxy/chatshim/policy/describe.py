"""A grammar shapes the answer, but only the prompt can tell the model what the fields mean."""

import msgspec
from msgspec.structs import replace

from chatshim.request import Change, Message, Request

_DESCRIBED = Change("json-describe", "The schema was written at the end of the chat.")


def describe(request: Request, messages: list[Message], changes: list[Change]) -> list[Message]:
    """The schema goes last, where it leaves the most of a cached prefix intact."""
    constraint = request.constraint
    if constraint is None or constraint.kind != "json" or request.tool_choice == "required":
        return messages
    if constraint.value == {"type": "object"}:
        form = "a JSON object."
    else:
        form = f"JSON that fits this schema:\n{msgspec.json.encode(constraint.value).decode()}"
    text = f"Unless you call a tool, answer with {form}" if request.tools else f"Answer with {form}"
    changes.append(_DESCRIBED)
    last = messages[-1]
    if last.role != "user":
        return [*messages, Message("user", text)]
    parts = (*last.parts, {"type": "text", "text": f"\n\n{text}"}) if last.parts else ()
    return [*messages[:-1], replace(last, content=f"{last.content}\n\n{text}", parts=parts)]
