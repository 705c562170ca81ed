"""Fits a request's tools to a template: as its list of tools, or as a description in the system turn."""

import msgspec

from chatshim.request import Change, Tool
from chatshim.templates.capabilities import ToolNotation
from chatshim.templates.fitting.tool_schemas import Render, SchemaFitter, without_nulls

_REWRITTEN = Change(
    "tool-schema", "Schemas that the template fails on, or shows only in part, were rewritten for it."
)
_DESCRIBED = Change("describe-tools", "The template does not list tools, so the system turn describes them.")

_CACHED_LISTS = 64

FittedTools = tuple[list[Tool], str, list[Change]]
"""The tools for the template, text for the system turn, and what was changed."""


class ToolFitter:
    """Clients send the same tools with every turn, so each list is fitted once."""

    def __init__(self, render: Render, *, lists_tools: bool) -> None:
        self._schemas = SchemaFitter(render)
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

    def _changed(self, sent: list[Tool], notation: ToolNotation) -> FittedTools | None:
        tools = list(map(without_nulls, sent))
        if not self._lists_tools:
            return [], notation.describe(tools), [_DESCRIBED]
        tools = self._schemas.fit(tools)
        return None if tools == sent else (tools, "", [_REWRITTEN])
