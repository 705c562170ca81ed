"""Walks and writes decoded JSON, and writes and follows JSON Pointers (RFC 6901), as in a `$ref`."""

from collections.abc import Iterator
from typing import Any

import msgspec


def spaced_json(value: Any) -> str:
    """Returns JSON on one line with a space after each comma and colon, as templates and models write it."""
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def walk_json(root: Any) -> list[Any]:
    """Returns the value and every value inside it, outermost first. Keys are not included.

    It does not recurse, so any depth is safe. A tuple counts as an array.
    """
    values = [root]
    for value in values:
        if isinstance(value, dict):
            values += value.values()
        elif isinstance(value, (list, tuple)):
            values += value
    return values


def json_members(root: Any) -> Iterator[tuple[str, Any]]:
    """Yields the key and value of each member of every object in a value, at any depth."""
    for value in walk_json(root):
        if isinstance(value, dict):
            yield from value.items()


def json_pointer(*keys: object) -> str:
    """Returns the pointer that leads through these keys and indexes."""
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in keys)


def follow_pointer(root: Any, pointer: str) -> list[Any]:
    """Returns the values on a pointer's path, from the root to its target, or raises LookupError."""
    path = [root]
    for step in pointer.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            path.append(path[-1][int(key) if isinstance(path[-1], list) else key])
        except (TypeError, ValueError):
            raise LookupError(pointer) from None
    return path
