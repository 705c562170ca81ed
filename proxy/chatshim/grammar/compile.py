"""The entry points: each compiles one kind of constraint, or returns it from the cache."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from chatshim.grammar.cache import CACHE
from chatshim.grammar.compiled import Compiled, Grammar, Schema
from chatshim.grammar.ir.graph import Graph
from chatshim.grammar.ir.nodes import Literal, Node, choice, optional, sequence
from chatshim.grammar.ir.rewrite import factored
from chatshim.grammar.json_schema.compiler import Compiler
from chatshim.grammar.json_schema.punctuation import COLON, enclosed
from chatshim.grammar.json_schema.strings import quoted
from chatshim.grammar.limits import Budget, SchemaError
from chatshim.grammar.matching.patterns import TOO_SLOW, in_time, whole_text_matcher
from chatshim.grammar.readers.gbnf import read_gbnf
from chatshim.grammar.readers.lark import read_lark
from chatshim.grammar.readers.regex import read_regex
from chatshim.grammar.validation import SchemaValidator
from chatshim.grammar.writers.gbnf import MatchesNothing
from chatshim.request import Tool

_LEADING_SPACE = optional(choice(" ", "\n", "\n\n"))


def compile_schema(
    schema: dict[str, Any] | bool, *, extra_keys: bool = False, any_order: bool = False
) -> Schema:
    """Compiles a JSON Schema.

    With `extra_keys`, an object may have every key that the schema allows, not only those it declares.
    With `any_order`, its optional keys may come anywhere, not only in the schema's order.
    """
    return CACHE.get(build_schema, schema, extra_keys, any_order)


def build_schema(
    schema: Any, extra_keys: bool, any_order: bool = False, budget: Budget | None = None
) -> Schema:
    """Compiles a schema without the cache. A Lark grammar passes its own `budget` for a `%json`."""
    if isinstance(schema, bool):
        schema = {} if schema else {"not": {}}
    if not isinstance(schema, dict):
        raise SchemaError("#: a schema is an object or a boolean")
    validator = SchemaValidator(schema, budget or Budget())
    compiler = Compiler(validator.document, extra_keys=extra_keys, any_order=any_order)
    root, members = compiler.compile()
    grammar = Grammar(sequence(_LEADING_SPACE, root))
    try:
        _ = grammar.gbnf
    except MatchesNothing:
        if not extra_keys:  # the only valid values may be those with undeclared keys
            return build_schema(schema, True, any_order, validator.document.budget)
        raise SchemaError(f"{compiler.impossible_place(root)}: no value can satisfy this schema") from None
    relaxed = tuple(compiler.relaxed)
    return Schema(root, grammar, relaxed, validator.find_error, members, validator.automaton_bytes)


def compile_regex(pattern: str) -> Compiled:
    """Compiles a regex that the whole reply must match."""
    return CACHE.get(_regex, pattern)


def compile_choice(options: Sequence[str]) -> Compiled:
    return CACHE.get(_choice, options)


def compile_gbnf(text: str) -> Compiled:
    return CACHE.get(_gbnf, text)


def compile_lark(text: str) -> Compiled:
    return CACHE.get(_lark, text)


def _regex(source: Any) -> Compiled:
    budget = Budget()
    root, exact = read_regex(_text(source), budget)
    matcher = whole_text_matcher(source, budget)

    def find_error(text: str) -> str | None:
        if (matches := in_time(lambda: matcher.search_reply(text))) is None:
            return TOO_SLOW
        return None if matches else f"it does not match the pattern {source[:200]}"

    return Compiled(root, Grammar(root), () if exact else ("#/pattern",), find_error)


def _choice(options: Any) -> Compiled:
    if not (isinstance(options, list) and options and all(isinstance(option, str) for option in options)):
        raise SchemaError("a choice is a list of one or more strings")
    Budget().spend(20 * len(options))
    root, allowed = factored(map(Literal, options)), frozenset(options)
    message = f"it is not one of {str(options[:20])[:300]}"
    return Compiled(root, Grammar(root), (), lambda text: None if text in allowed else message)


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
    """Returns a constraint whose replies are not validated, since a general parser can be slow."""
    return Compiled(root, Grammar(root), (), lambda text: None)


def _text(source: Any) -> str:
    if not isinstance(source, str):
        raise SchemaError("a pattern or grammar is a string")
    return source


class _CustomArguments(msgspec.Struct):
    input: str


def compile_arguments(tool: Tool, *, extra_keys: bool = False, any_order: bool = False) -> Compiled:
    """Compiles a function's schema, or an object whose `input` follows a custom tool's grammar."""
    if grammar := tool.input_grammar:
        return CACHE.get(_custom_arguments, grammar.value, grammar.kind)
    schema = tool.parameters
    if schema.get("nullable"):  # Arguments are an object, whatever the schema allows.
        schema = {**schema, "nullable": False}
    return compile_schema(schema, extra_keys=extra_keys, any_order=any_order)


def _custom_arguments(definition: Any, syntax: str) -> Compiled:
    text = _with_regex_check(compile_lark(definition)) if syntax == "lark" else compile_regex(definition)
    root = enclosed("{}", sequence('"input"', COLON, quoted(text.root)), may_be_empty=False)

    def find_error(arguments: str) -> str | None:
        try:
            wrong = text.find_error(msgspec.json.decode(arguments, type=_CustomArguments).input)
        except msgspec.DecodeError as error:
            return str(error)
        return wrong and f"/input: {wrong}"

    return Compiled(root, Grammar(root), text.relaxed, find_error)


def _with_regex_check(lark: Compiled) -> Compiled:
    """Returns the constraint with validation by regex added, if its grammar has no recursion."""
    if Graph(lark.root).cycles() or not lark.grammar.has_regex:
        return lark
    matcher = whole_text_matcher(lark.grammar.regex, Budget())

    def find_error(text: str) -> str | None:
        # A text too long to check in time passes, since the server has held it to the exact grammar.
        is_wrong = in_time(lambda: matcher.search_reply(text)) is False
        return "it does not fit the tool's grammar" if is_wrong else None

    return replace(lark, find_error=find_error)
