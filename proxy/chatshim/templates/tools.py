"""Describes tools that a template does not list, and simplifies those that it fails on."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec

from chatshim.request import Change, Tool
from chatshim.templates.traits import ToolNotation

_REWRITTEN = Change("tool-schema", "Tools that the template fails on were given a plainer schema.")
_DESCRIBED = Change("describe-tools", "The template does not list tools, so the system turn describes them.")

_CACHED_LISTS = 64
_MOST_TRIALS = 200
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "any")

FittedTools = tuple[list[Tool], str, list[Change]]
"""The tools for the template, text for the system turn, and what was changed."""


class ToolFitter:
    """Clients send the same tools with every turn, so each list is fitted once."""

    def __init__(self, renders: Callable[[list[Tool]], bool], *, lists_tools: bool) -> None:
        self._renders = renders
        self._lists_tools = lists_tools
        # None stands for a list that needs no change, which is then not worth keeping.
        self._known: dict[int, tuple[ToolNotation, FittedTools | None]] = {}

    def fit(self, tools: list[Tool], notation: ToolNotation) -> FittedTools:
        key = hash(msgspec.json.encode(tools))
        known = self._known.get(key)
        if known is None or (known[0] is not notation and not self._lists_tools):
            if len(self._known) >= _CACHED_LISTS:
                self._known.clear()
            known = self._known[key] = (notation, self._changed(tools, notation))
        return known[1] or (tools, "", [])

    def _changed(self, tools: list[Tool], notation: ToolNotation) -> FittedTools | None:
        if not self._lists_tools:
            return [], notation.describe(tools), [_DESCRIBED]
        if self._renders(tools):
            return None
        trials = iter(range(_MOST_TRIALS))

        def fails(tool: Tool) -> bool:
            return next(trials, None) is None or not self._renders([tool])

        return [self._rewritten(tool, fails) if fails(tool) else tool for tool in tools], "", [_REWRITTEN]

    def _rewritten(self, tool: Tool, fails: Callable[[Tool], bool]) -> Tool:
        stated = tool.parameters.get("properties")
        properties = {
            name: self._plain(schema) if fails(_taking(name, schema)) else schema
            for name, schema in (stated.items() if isinstance(stated, dict) else ())
        }
        description = tool.function.get("description") or ""
        parameters = {"type": "object", **tool.parameters, "properties": properties}
        return Tool({**tool.function, "description": description, "parameters": parameters})

    def _plain(self, schema: Any) -> dict[str, str]:
        """A bare type, with all else that the schema says in its description."""
        rest = dict(schema) if isinstance(schema, dict) else {}
        description = str(rest.pop("description", None) or "")
        kind = next((kind for kind in (*_allowed_types(rest), "any") if kind in self._bare_types), "string")
        if rest and rest != {"type": kind}:
            description = f"{description} Schema: {json.dumps(rest, ensure_ascii=False)}".lstrip()
        return {"type": kind, "description": description}

    @cached_property
    def _bare_types(self) -> list[str]:
        return [
            kind for kind in _TYPES if self._renders([_taking("value", {"type": kind, "description": ""})])
        ]


def _taking(name: str, schema: Any) -> Tool:
    return Tool(
        {"name": "tool", "description": "", "parameters": {"type": "object", "properties": {name: schema}}}
    )


def _allowed_types(schema: dict[str, Any]) -> list[Any]:
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(options, list):
        return [option.get("type") for option in options if isinstance(option, dict)]
    stated = schema.get("type")
    return stated if isinstance(stated, list) else [stated]
