"""Fits a request's tools to a template: as its list of tools, or as a description in the system turn."""

from threading import Lock

import msgspec
from cachetools import LRUCache, cached

from chatshim.request import Change, Tool
from chatshim.templates.capabilities import ToolNotation
from chatshim.templates.fitting.tool_schemas import RenderTools, SchemaFitter, without_nulls

_REWRITTEN = Change(
    "tool-schema", "Schemas that the template fails on, or shows only in part, were rewritten for it."
)
_DESCRIBED = Change("describe-tools", "The template does not list tools, so the system turn describes them.")

_CACHED_LISTS = 64

FittedTools = tuple[list[Tool], str, list[Change]]
"""The tools for the template, text for the system turn, and what was changed."""


class ToolFitter:
    """Fits lists of tools to one template. Clients send the same list with every turn, so it is cached."""

    def __init__(self, render: RenderTools, *, lists_tools: bool) -> None:
        self._schemas = SchemaFitter(render) if lists_tools else None
        self._cached_fit = cached(LRUCache(_CACHED_LISTS), key=_cache_key, lock=Lock())(self._fit)

    def fit(self, tools: list[Tool], notation: ToolNotation) -> FittedTools:
        return (tools and self._cached_fit(tools, notation)) or (tools, "", [])

    def _fit(self, sent: list[Tool], notation: ToolNotation) -> FittedTools | None:
        """Returns None for a list that needs no change, so that the cache does not hold on to it."""
        tools = list(map(without_nulls, sent))
        if self._schemas is None:
            return [], notation.describe(tools), [_DESCRIBED]
        tools = self._schemas.fit(tools)
        return None if tools == sent else (tools, "", [_REWRITTEN])


def _cache_key(tools: list[Tool], notation: ToolNotation) -> tuple[int, ToolNotation]:
    return hash(msgspec.json.encode(tools)), notation
