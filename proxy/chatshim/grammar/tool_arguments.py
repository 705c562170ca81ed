"""Compiles what the arguments of a call must be."""

from dataclasses import replace
from typing import Any

import msgspec

from chatshim.grammar.cache import CACHE
from chatshim.grammar.compile import compile_lark, compile_regex
from chatshim.grammar.compiled import Compiled, Grammar
from chatshim.grammar.ir.graph import Graph
from chatshim.grammar.ir.nodes import sequence
from chatshim.grammar.json_schema.punctuation import COLON, enclosed
from chatshim.grammar.json_schema.strings import quoted
from chatshim.grammar.limits import Budget
from chatshim.grammar.schema import compile_schema
from chatshim.grammar.validation.patterns import in_time, whole_text_matcher
from chatshim.request import Tool


class _CustomArguments(msgspec.Struct):
    input: str


def compile_arguments(tool: Tool, *, extra_keys: bool = False, any_order: bool = False) -> Compiled:
    """The JSON objects that fit a function's schema, or whose `input` fits a custom tool's grammar."""
    if grammar := tool.input_grammar:
        return CACHE.get(_custom_arguments, grammar.value, grammar.kind)
    schema = tool.parameters
    if schema.get("nullable"):  # Arguments are an object, whatever the schema allows.
        schema = {**schema, "nullable": False}
    return compile_schema(schema, extra_keys=extra_keys, any_order=any_order)


def _custom_arguments(definition: Any, syntax: str) -> Compiled:
    text = _checked(compile_lark(definition)) if syntax == "lark" else compile_regex(definition)
    root = enclosed("{}", sequence('"input"', COLON, quoted(text.root)), may_be_empty=False)

    def fault(arguments: str) -> str | None:
        try:
            wrong = text.fault(msgspec.json.decode(arguments, type=_CustomArguments).input)
        except msgspec.DecodeError as error:
            return str(error)
        return wrong and f"/input: {wrong}"

    return Compiled(root, Grammar(root), text.relaxed, fault)


def _checked(lark: Compiled) -> Compiled:
    """A grammar without recursion is a regex, by which a text can be checked."""
    if Graph(lark.root).cycles() or not lark.grammar.has_regex:
        return lark
    matcher = whole_text_matcher(lark.grammar.regex, Budget())

    def fault(text: str) -> str | None:
        # A text too long to check in time passes, since the server has held it to the exact grammar.
        is_wrong = in_time(lambda: matcher.search_reply(text)) is False
        return "it does not fit the tool's grammar" if is_wrong else None

    return replace(lark, fault=fault)
