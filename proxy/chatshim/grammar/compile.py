"""Compiles the constraints that are not JSON Schemas."""

from collections.abc import Sequence
from typing import Any

from chatshim.grammar.cache import CACHE
from chatshim.grammar.compiled import Compiled, Grammar
from chatshim.grammar.ir.nodes import Literal, Node
from chatshim.grammar.ir.rewrite import factored
from chatshim.grammar.json_schema.strings import pattern_language
from chatshim.grammar.limits import Budget, SchemaError
from chatshim.grammar.readers.gbnf import read_gbnf
from chatshim.grammar.readers.lark import read_lark
from chatshim.grammar.readers.regex import read_pattern
from chatshim.grammar.schema import build_schema
from chatshim.grammar.validation.patterns import TOO_SLOW, in_time, whole_text_matcher


def compile_regex(pattern: str) -> Compiled:
    """The whole reply matches the pattern."""
    return CACHE.get(_regex, pattern)


def compile_choice(options: Sequence[str]) -> Compiled:
    return CACHE.get(_choice, options)


def compile_gbnf(text: str) -> Compiled:
    return CACHE.get(_gbnf, text)


def compile_lark(text: str) -> Compiled:
    return CACHE.get(_lark, text)


def _regex(source: Any) -> Compiled:
    budget = Budget()
    root, exact = pattern_language(read_pattern(_text(source), budget, whole=True), budget)
    matcher = whole_text_matcher(source, budget)

    def fault(text: str) -> str | None:
        if (matches := in_time(lambda: matcher.search_reply(text))) is None:
            return TOO_SLOW
        return None if matches else f"it does not match the pattern {source[:200]}"

    return Compiled(root, Grammar(root), () if exact else ("#/pattern",), fault)


def _choice(options: Any) -> Compiled:
    if not (isinstance(options, list) and options and all(isinstance(option, str) for option in options)):
        raise SchemaError("a choice is a list of one or more strings")
    Budget().spend(20 * len(options))
    root, allowed = factored(map(Literal, options)), frozenset(options)
    complaint = f"it is not one of {str(options[:20])[:300]}"
    return Compiled(root, Grammar(root), (), lambda text: None if text in allowed else complaint)


def _gbnf(source: Any) -> Compiled:
    return _unchecked(read_gbnf(_text(source), Budget()))


def _lark(source: Any) -> Compiled:
    budget = Budget()

    def json_value(schema: Any) -> Node:
        compiled = build_schema(schema, extra_keys=False, budget=budget)
        if compiled.relaxed:
            raise SchemaError(f"{compiled.relaxed[0]}: this keyword cannot be enforced inside a Lark grammar")
        return compiled.root

    return _unchecked(read_lark(_text(source), budget, json_value))


def _unchecked(root: Node) -> Compiled:
    """The grammar is exact, and a general parser's time would not be linear."""
    return Compiled(root, Grammar(root), (), lambda text: None)


def _text(source: Any) -> str:
    if not isinstance(source, str):
        raise SchemaError("a pattern or grammar is a string")
    return source
