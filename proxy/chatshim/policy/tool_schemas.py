"""Keeps the schemas of tools that are not strict cheap enough to enforce, by loosening those that are not."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from chatshim.grammar import SchemaError, compile_schema
from chatshim.request import Tool

MAX_SECONDS = 2
"""CPU time for all of a request's tools. Those that come later take any object as their arguments."""
MAX_TOOL_BYTES = 40_000
"""The largest grammar for one tool. Servers compile a grammar before the first token."""
MAX_TOTAL_BYTES = 400_000

_ANY_OBJECT = {"type": "object"}


def affordable(tools: list[Tool], *, extra_keys: bool) -> list[Tool]:
    """Returns the tools, each with the strictest schema that compiles within the limits. Strict ones stay."""
    deadline, room = time.thread_time() + MAX_SECONDS, MAX_TOTAL_BYTES

    def strictest(tool: Tool) -> Tool:
        nonlocal room
        for schema in _loosenings(tool.parameters):
            if room <= 0 or time.thread_time() > deadline:
                break
            with suppress(SchemaError):
                size = len(compile_schema(schema, extra_keys=extra_keys, any_order=True).grammar.gbnf)
                if size <= MAX_TOOL_BYTES:
                    room -= size
                    return _with_schema(tool, schema)
        return _with_schema(tool, _ANY_OBJECT)

    return [tool if tool.strict else strictest(tool) for tool in tools]


def names_only(tools: list[Tool]) -> list[Tool]:
    """Returns the tools, of which those that are not strict take any object as their arguments."""
    return [tool if tool.strict else _with_schema(tool, _ANY_OBJECT) for tool in tools]


def _loosenings(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the schema, and then one that keeps only its keys and which of them are required."""
    yield schema
    properties, required = schema.get("properties"), schema.get("required")
    if isinstance(properties, dict) and properties:
        yield {
            "type": "object",
            "properties": dict.fromkeys(properties, True),
            "required": [key for key in properties if isinstance(required, list) and key in required],
            "additionalProperties": schema.get("additionalProperties") is not False,
        }


def _with_schema(tool: Tool, schema: dict[str, Any]) -> Tool:
    return replace(tool, function={"name": tool.name, "parameters": schema})
