"""Puts a model's `system_prompt` before a chat's own."""

from msgspec.structs import replace

from chatshim.request import Change, Message

_ADDED = Change("system-prompt", "The model's system prompt was put before the client's.")


def with_system_prompt(messages: list[Message], prompt: str | None, changes: list[Change]) -> list[Message]:
    """Joins it to a leading system turn, since many templates and servers take only one."""
    if not prompt:
        return messages
    changes.append(_ADDED)
    first, *rest = messages
    if first.role in ("system", "developer") and not (first.parts or first.name):
        return [replace(first, content=f"{prompt}\n\n{first.content}" if first.content else prompt), *rest]
    return [Message("system", prompt), *messages]
