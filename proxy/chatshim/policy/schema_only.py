"""Writes output constraints for a server that takes a JSON Schema, but no grammar."""

from typing import Any, NamedTuple

import msgspec

from chatshim.grammar import SchemaError, portable_schema
from chatshim.request import Constraint, Tool

_NO_SCHEMA = "the whole answer, since the server can only hold a bare JSON document to a schema"
_FREE_CALLS = "the calls, since the server takes no grammar that leaves text free"


class ServerSchema(NamedTuple):
    text: str | None
    """The schema of the whole reply, as JSON, if there can be one."""
    relaxed: tuple[str, ...]


def server_schema(constraint: Constraint | None, tools: list[Tool], *, call_required: bool) -> ServerSchema:
    """A required call is asked for as an object with `name` and `arguments`, which the adapter reads."""
    if call_required:
        return _call_schema(tools)
    if constraint is None:
        return ServerSchema(None, (_FREE_CALLS,))
    if not constraint.can_be_checked:
        raise SchemaError("the server takes no grammar, only a JSON Schema")
    if constraint.kind != "json" or tools:
        return ServerSchema(None, (_NO_SCHEMA,))
    schema, dropped = portable_schema(constraint.value)
    return ServerSchema(msgspec.json.encode(schema).decode(), dropped)


def _call_schema(tools: list[Tool]) -> ServerSchema:
    calls: list[dict[str, Any]] = []
    relaxed: list[str] = []
    for tool in tools:
        arguments, dropped = portable_schema(tool.parameters)
        name, _ = portable_schema({"const": tool.name})
        properties = {"name": name, "arguments": arguments or {"type": "object"}}
        calls.append({"type": "object", "properties": properties, "required": [*properties]})
        relaxed += (f"{tool.name}: {place}" for place in dropped)
    return ServerSchema(msgspec.json.encode({"anyOf": calls}).decode(), tuple(relaxed))
