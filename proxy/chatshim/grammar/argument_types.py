"""Finds the JSON types that a tool's schema allows under each key.

Parsers need them for the call syntaxes in which the string `"7"` and the number `7` look the same.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chatshim.grammar.cache import CACHE
from chatshim.grammar.json_schema.keywords import KeywordReader
from chatshim.grammar.json_schema.normalized import KINDS, NormalizedSchema, Terms, kind_of
from chatshim.grammar.json_schema.solver import Solver
from chatshim.grammar.limits import Budget, SchemaError
from chatshim.grammar.validation import SchemaValidator

_MAX_STEPS = 200_000
"""The limit is low, because the types are first needed in mid-stream, while other streams wait."""
_TYPE_NAMES = ("string", "number", "integer", "boolean", "array", "object", "null")


@dataclass(frozen=True)
class Branch:
    """One alternative of an object's schema, such as one side of a tagged union."""

    declared: dict[str, frozenset[str]]
    undeclared: frozenset[str]

    def kinds(self, key: str) -> frozenset[str]:
        return self.declared.get(key, self.undeclared)


@dataclass(frozen=True)
class MemberTypes:
    branches: tuple[Branch, ...]
    find_error: Callable[[str], str | None]
    """Returns what is wrong with a whole object of arguments, or None."""

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(key for branch in self.branches for key in branch.declared)

    def kinds(self, key: str) -> frozenset[str]:
        """Returns the kinds of value that any branch allows under the key, or all if none allows it."""
        declaring = [branch for branch in self.branches if key in branch.declared] or self.branches
        return frozenset[str]().union(*(branch.kinds(key) for branch in declaring)) or KINDS

    @property
    def weight(self) -> int:
        return 10 * sum(len(branch.declared) for branch in self.branches)


def member_types(schema: dict[str, Any]) -> MemberTypes:
    """Returns the schema's types. If it is malformed or too costly, only its properties' `type`s count."""
    try:
        return CACHE.get(_build, schema)
    except SchemaError:
        properties = schema.get("properties")
        typed = {k: _type_only(v) for k, v in properties.items()} if isinstance(properties, dict) else {}
        return member_types({"properties": typed} if typed != properties else {})


def _type_only(schema: object) -> dict[str, Any]:
    named = schema.get("type") if isinstance(schema, dict) else None
    valid = [name for name in _TYPE_NAMES if name in (named if isinstance(named, list) else [named])]
    return {"type": valid} if valid else {}


def _build(schema: dict[str, Any]) -> MemberTypes:
    validator = SchemaValidator(schema, Budget(whole=Budget(_MAX_STEPS)))
    solver = Solver(KeywordReader(validator.document), extra_keys=True)

    def kinds(options: Iterable[Terms]) -> frozenset[str]:
        cases = (case for terms in options for case in solver.cases(terms))
        return frozenset(kind for s in cases for kind in (map(kind_of, s.values) if s.values else s.kinds))

    def branch(case: NormalizedSchema) -> Branch:
        others = [terms for keys in case.keys for _, terms in keys.patterns]
        others += [keys.rest for keys in case.keys if keys.rest is not None]
        declared = {name: kinds([solver.member(case, name)]) for name in case.names}
        return Branch(declared, kinds(others) if others else KINDS)

    cases = solver.cases(solver.reader.terms(validator.document.root))
    return MemberTypes(tuple(branch(case) for case in cases if "object" in case.kinds), validator.find_error)
