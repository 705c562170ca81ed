"""Rewrites the schemas that a template fails on or shows only in part, so that the model sees every field."""

import json
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from chatshim.grammar.json_schema.display import inline_references, without_null_keywords
from chatshim.request import Tool
from chatshim.samples import NAME
from chatshim.templates.fitting.lost_keywords import lost_keywords

_TRIAL_BYTES = 2_000_000
"""The most that is rendered to try out one list of tools. What is left untried goes into descriptions."""
_BYTES_PER_TRIAL = 300
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "any")

_TEXT = {"type": "string", "description": "A text."}
_RICH = {**_TEXT, "enum": ["a"], "maxLength": 5, "$ref": "#/$defs/a", "anyOf": [_TEXT]}
_RICH_OBJECT = {"type": "object", "properties": {"type": _RICH}, "$defs": {"a": _RICH}, "oneOf": [_RICH]}
_RICH_PARAMETERS = {
    **_RICH_OBJECT,
    "properties": {"type": _RICH, "one": _RICH_OBJECT, "many": {"type": "array", "items": _RICH_OBJECT}},
}
"""A template that loses nothing of this prints schemas whole, whatever they hold."""

RenderTools = Callable[[list[Tool]], str | None]
"""Returns the prompt of a short chat with these tools, or None where the template fails on them."""


def without_nulls(tool: Tool) -> Tool:
    """Returns the tool without null keywords, which some templates fail on and others print as None."""
    return _with_schema(tool, without_null_keywords) if _contains(tool, b":null") else tool


class SchemaFitter:
    """Fits the schemas of tools to one template that lists tools."""

    def __init__(self, render: RenderTools) -> None:
        self._render = render

    def fit(self, tools: list[Tool]) -> list[Tool]:
        return self._rewritten(tools) if self._loses_keywords or not self._render(tools) else tools

    def _rewritten(self, tools: list[Tool]) -> list[Tool]:
        return list(map(_ListRewriter(self._render, self._bare_types).fitted, tools))

    @cached_property
    def _loses_keywords(self) -> bool:
        samples = [_tool_with(_RICH_PARAMETERS), _tool_with({"oneOf": [_RICH_OBJECT]})]
        return self._rewritten(samples) != samples

    @cached_property
    def _bare_types(self) -> list[str]:
        """The types that the template can render when a schema has no other keyword."""
        return [
            kind
            for kind in _TYPES
            if self._render([_tool_taking("value", {"type": kind, "description": ""})])
        ]


class _OutOfTrials(Exception):
    """Raised when `_TRIAL_BYTES` are used up."""


class _ListRewriter:
    """Rewrites the tools of one list, by trying out what the template makes of their parts."""

    def __init__(self, render: RenderTools, bare_types: list[str]) -> None:
        self._render = render
        self._bare_types = bare_types
        self._bytes_left = _TRIAL_BYTES

    def fitted(self, tool: Tool) -> Tool:
        try:
            fitted = self._rewritten(tool)
            if fitted != tool and _contains(tool, b'"$ref"'):
                return self._rewritten(_with_schema(tool, inline_references))
        except _OutOfTrials:
            plain = self._simplified(tool, lambda *_: False)
            return replace(plain, function=_with_described(plain.function, _outer_keywords(tool)))
        return fitted

    def _rewritten(self, tool: Tool) -> Tool:
        extended = _with_schema(
            tool, lambda schema: schema | {"properties": _properties(tool) | {NAME: _TEXT}}
        )
        prompt = self._try(tool)
        # Some templates show no parameters at all unless the schema says that they are an object.
        if not prompt or prompt == self._try(extended):
            tool = self._simplified(tool, lambda name, schema: bool(self._try(_tool_taking(name, schema))))
        return self._with_lost_described(tool)

    def _try(self, tool: Tool) -> str | None:
        self._bytes_left -= _BYTES_PER_TRIAL + len(msgspec.json.encode(tool))
        if self._bytes_left < 0:
            raise _OutOfTrials
        return self._render([tool])

    def _simplified(self, tool: Tool, renders: Callable[[str, Any], bool]) -> Tool:
        """Replaces the schema of each argument that does not render by a plain one."""
        properties = {
            name: schema if renders(name, schema) else self._plain(schema)
            for name, schema in _properties(tool).items()
        }
        function = {**tool.function, "description": tool.function.get("description", "")}
        return _with_properties(replace(tool, function=function), properties)

    def _plain(self, schema: Any) -> dict[str, Any]:
        """Returns a bare type, with all else that the schema says in its description."""
        rest = dict(schema) if isinstance(schema, dict) else {}
        kind = next((kind for kind in (*_allowed_types(rest), "any") if kind in self._bare_types), "string")
        plain = {"type": kind, "description": str(rest.pop("description", ""))}
        return plain if rest == {"type": kind} else _with_described(plain, rest)

    def _with_lost_described(self, tool: Tool) -> Tool:
        """Adds what the template loses to the nearest description that it shows."""
        sample = {"type": "object", "properties": {"value": _TEXT} if _properties(tool) else {}}
        lost_of_tool = self._lost(_outer_keywords(tool), lambda outer: _tool_with(sample | outer))
        described = {}
        for name, schema in _properties(tool).items():
            if isinstance(schema, dict) and (lost := self._lost(schema, partial(_tool_taking, name))):
                if self._try(_tool_taking(name, _with_described(schema, lost))) != self._try(
                    _tool_taking(name, schema)
                ):
                    described[name] = _with_described(schema, lost)
                else:
                    lost_of_tool.setdefault("properties", {})[name] = lost
        if described:
            tool = _with_properties(tool, _properties(tool) | described)
        return replace(tool, function=_with_described(tool.function, lost_of_tool))

    def _lost(self, schema: dict[str, Any], tool_with: Callable[[dict[str, Any]], Tool]) -> dict[str, Any]:
        prompt = self._try(tool_with(schema)) if schema else None
        return lost_keywords(schema, lambda changed: self._try(tool_with(changed)) != prompt)


def _with_described(described: dict[str, Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Returns the schema or function with these keywords added to its description."""
    if not keywords:
        return described
    text = f"{described.get('description', '')} Schema: {json.dumps(keywords, ensure_ascii=False)}"
    return {**described, "description": text.lstrip()}


def _contains(tool: Tool, json_text: bytes) -> bool:
    return json_text in msgspec.json.encode(tool.parameters)


def _properties(tool: Tool) -> dict[str, Any]:
    properties = tool.parameters.get("properties")
    return properties if isinstance(properties, dict) else {}


def _outer_keywords(tool: Tool) -> dict[str, Any]:
    """Returns what the parameters say beyond the arguments, which each template prints in its own way."""
    return {
        key: value for key, value in tool.parameters.items() if key not in ("type", "properties", "required")
    }


def _with_schema(tool: Tool, rewrite: Callable[[dict[str, Any]], dict[str, Any]]) -> Tool:
    return replace(tool, function={**tool.function, "parameters": rewrite(tool.parameters)})


def _with_properties(tool: Tool, properties: dict[str, Any]) -> Tool:
    return _with_schema(tool, lambda schema: {**schema, "type": "object", "properties": properties})


def _tool_with(parameters: dict[str, Any]) -> Tool:
    return Tool({"name": "tool", "description": "", "parameters": parameters})


def _tool_taking(name: str, schema: Any) -> Tool:
    return _tool_with({"type": "object", "properties": {name: schema}})


def _allowed_types(schema: dict[str, Any]) -> list[Any]:
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(options, list):
        return [option.get("type") for option in options if isinstance(option, dict)]
    stated = schema.get("type")
    return stated if isinstance(stated, list) else [stated]
