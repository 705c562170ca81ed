"""Builds the grammars of tools' arguments, in a family's notation."""

from collections.abc import Sequence
from functools import cache

from chatshim.grammar import SchemaError, compile_arguments
from chatshim.grammar.ir.nodes import NOTHING, Literal, Node
from chatshim.grammar.json_schema.punctuation import OBJECT
from chatshim.json_values import json_members
from chatshim.parsers.call_writer import SIMPLE_KEY
from chatshim.parsers.grammars.raw_text import MAX_COUNTED
from chatshim.parsers.grammars.transducer import NotationTransducer
from chatshim.parsers.syntax import Code, Tags
from chatshim.request import Tool

_MAY_BE_EMPTY = ("properties", "required")
_NOT_CONSTRAINING = {"type", "title", "description", "$schema"}


def argument_grammars(
    tools: Sequence[Tool], notation: Tags | Code | None, *, required: bool, extra_keys: bool
) -> tuple[dict[str, Node], tuple[str, ...]]:
    """Returns each tool's grammar by name, and what those of forced or strict tools leave to validation."""

    @cache
    def transducer(bare_keys: bool) -> NotationTransducer:
        return NotationTransducer(notation, bare_keys=bare_keys)

    def in_notation(root: Node, tool: Tool) -> Node:
        if notation is None and tool.parameters.get("type") == "object":
            return root
        bare_keys = all(SIMPLE_KEY.fullmatch(key) for key, _ in json_members(tool.parameters))
        try:
            node = transducer(bare_keys).arguments(root)
        except RecursionError:
            transducer.cache_clear()
            raise SchemaError("#: it is nested too deeply for this model's call syntax") from None
        if node is NOTHING:
            raise SchemaError("#: it allows no object of arguments that this model can write")
        return node

    raw_strings = isinstance(notation, Tags) or bool(notation and notation.quote)
    grammars, relaxed = {}, list[str]()
    for tool in tools:
        is_checked = required or tool.strict
        try:
            schema = compile_arguments(tool, extra_keys=extra_keys, any_order=True)
            root = Literal("{}") if _takes_nothing(tool) and not extra_keys else schema.root
            grammars[tool.name] = in_notation(root, tool)
        except SchemaError:
            if is_checked:
                raise
            grammars[tool.name] = in_notation(OBJECT, Tool({}))
        if not is_checked:
            continue
        relaxed += (f"{tool.name}{place}" for place in schema.relaxed)
        if raw_strings and any(map(_is_long_length, json_members(tool.parameters))):
            relaxed.append(f"{tool.name}: the length of a long string that holds '<'")
    return grammars, tuple(relaxed)


def _takes_nothing(tool: Tool) -> bool:
    """Returns whether a tool has no arguments. Clients say so by empty `properties`, which allow any."""
    keywords = {
        key for key, value in tool.parameters.items() if value not in ({}, []) or key not in _MAY_BE_EMPTY
    }
    keywords -= {key for key, value in tool.parameters.items() if value is None}
    return tool.parameters.get("properties") == {} and keywords <= _NOT_CONSTRAINING


def _is_long_length(member: tuple[str, object]) -> bool:
    key, value = member
    return key in ("minLength", "maxLength") and isinstance(value, int | float) and value > MAX_COUNTED
