"""Compiles a client's constraint into one grammar form, prints that for each server, and checks replies."""

from chatshim.grammar.compile import compile_choice, compile_gbnf, compile_lark, compile_regex
from chatshim.grammar.compiled import Compiled, Grammar, Schema
from chatshim.grammar.json_schema.members import MemberTypes, member_types
from chatshim.grammar.limits import SchemaError
from chatshim.grammar.schema import compile_schema
from chatshim.grammar.tool_arguments import compile_arguments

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
