"""Compiles a client's constraint into one grammar form, prints that for each server, and checks replies."""

from chatshim.grammar.argument_types import MemberTypes, member_types
from chatshim.grammar.compile import (
    compile_arguments,
    compile_choice,
    compile_gbnf,
    compile_lark,
    compile_regex,
    compile_schema,
)
from chatshim.grammar.compiled import Compiled, Grammar, Schema
from chatshim.grammar.limits import SchemaError

__all__ = [
    "Compiled",
    "Grammar",
    "MemberTypes",
    "Schema",
    "SchemaError",
    "compile_arguments",
    "compile_choice",
    "compile_gbnf",
    "compile_lark",
    "compile_regex",
    "compile_schema",
    "member_types",
]
