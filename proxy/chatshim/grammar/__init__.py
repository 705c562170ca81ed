"""Compiles a client's constraint into a grammar for each server, and validates replies against it.

`json_schema` and `readers` turn a constraint into the intermediate representation in `ir`, and `writers`
turn that into GBNF, Lark or a regex. `validation` checks a finished reply, with `matching` for patterns.
"""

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
from chatshim.grammar.json_schema.portable import is_plain_pattern, portable_schema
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
    "is_plain_pattern",
    "member_types",
    "portable_schema",
]
