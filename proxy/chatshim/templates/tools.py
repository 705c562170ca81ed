"""Rewrites the tools that a template would fail on. Templates that print schemas field by field often do."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec

from chatshim.request import Change, Tool

REWRITTEN = Change("tool-schema", "tools that the template fails on were given a plainer schema")

_CACHED_LISTS = 256
_MOST_TRIALS = 200
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "any")

# For each tool that must change: its place in the list, and the parameters to simplify.
_Faults = dict[int, frozenset[str]]


class ToolFitter:
    def __init__(self, renders: Callable[[list[Tool]], bool]) -> None:
        self._renders = renders
        self._faults: dict[int, _Faults] = {}

    def fit(self, tools: list[Tool]) -> list[Tool]:
        """The same list object if the template takes it as it is."""
        key = hash(msgspec.json.encode(tools))
        faults = self._faults.get(key)
        if faults is None:
            if len(self._faults) >= _CACHED_LISTS:
                self._faults.clear()
            faults = self._faults[key] = {} if self._renders(tools) else self._find_faults(tools)
        if not faults:
            return tools
        return [self._rewritten(tool, faults[at]) if at in faults else tool for at, tool in enumerate(tools)]

    def _find_faults(self, tools: list[Tool]) -> _Faults:
        trials = iter(range(_MOST_TRIALS))

        def fails(tool: Tool) -> bool:
            return next(trials, None) is None or not self._renders([tool])

        return {
            at: frozenset(name for name, schema in _properties(tool).items() if fails(_taking(name, schema)))
            for at, tool in enumerate(tools)
            if fails(tool)
        }

    def _rewritten(self, tool: Tool, faulty: frozenset[str]) -> Tool:
        properties = {
            name: self._plain(schema) if name in faulty else schema
            for name, schema in _properties(tool).items()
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


def _properties(tool: Tool) -> dict[str, Any]:
    properties = tool.parameters.get("properties")
    return properties if isinstance(properties, dict) else {}


def _allowed_types(schema: dict[str, Any]) -> list[Any]:
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(options, list):
        return [option.get("type") for option in options if isinstance(option, dict)]
    stated = schema.get("type")
    return stated if isinstance(stated, list) else [stated]
