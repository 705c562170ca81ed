"""Compiles a JSON Schema."""

from typing import Any

from chatshim.grammar.cache import CACHE
from chatshim.grammar.compiled import Grammar, Schema
from chatshim.grammar.ir.nodes import choice, optional, sequence
from chatshim.grammar.json_schema.compiler import Compiler
from chatshim.grammar.limits import Budget, SchemaError
from chatshim.grammar.validation.schema import SchemaValidator
from chatshim.grammar.writers.gbnf import MatchesNothing

_LEADING_SPACE = optional(choice(" ", "\n", "\n\n"))


def compile_schema(
    schema: dict[str, Any] | bool, *, extra_keys: bool = False, any_order: bool = False
) -> Schema:
    """Compiles a schema, or returns it from the cache.

    With `extra_keys`, an object may have every key that the schema allows, not only those it declares.
    With `any_order`, its optional keys may come anywhere, not only in the schema's order.
    """
    return CACHE.get(build_schema, schema, extra_keys, any_order)


def build_schema(
    schema: Any, extra_keys: bool, any_order: bool = False, budget: Budget | None = None
) -> Schema:
    if isinstance(schema, bool):
        schema = {} if schema else {"not": {}}
    if not isinstance(schema, dict):
        raise SchemaError("#: a schema is an object or a boolean")
    checker = SchemaValidator(schema, budget or Budget())
    compiler = Compiler(checker.document, extra_keys=extra_keys, any_order=any_order)
    root, members = compiler.compile()
    grammar = Grammar(sequence(_LEADING_SPACE, root))
    try:
        _ = grammar.gbnf
    except MatchesNothing:
        if not extra_keys:  # the only valid values may be those with undeclared keys
            return build_schema(schema, True, any_order, checker.document.budget)
        raise SchemaError(f"{compiler.impossible_place(root)}: no value can satisfy this schema") from None
    return Schema(root, grammar, tuple(compiler.relaxed), checker.fault, members, checker.automaton_bytes)
