"""Resolves a schema's logic (`anyOf`, `oneOf`, `not`, `if`) into cases.

A case is a normalized schema without clauses. A value is valid if it satisfies any one case.
"""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from typing import Protocol

import msgspec
from msgspec.structs import replace

from chatshim.grammar.ir.nodes import Node
from chatshim.grammar.json_schema import numbers
from chatshim.grammar.json_schema.keywords import KeywordReader
from chatshim.grammar.json_schema.negation import complement
from chatshim.grammar.json_schema.normalized import (
    KINDS,
    NEVER,
    NUMBERS,
    SCALARS,
    Clause,
    NormalizedSchema,
    Properties,
    Terms,
    all_of,
    canonical_json,
    kind_of,
)
from chatshim.grammar.limits import Budget, TooLarge
from chatshim.grammar.matching.patterns import Matcher, string_passes, string_validator

# Overlapping cases each cost llama.cpp a stack, so logic may not multiply them past this.
_MAX_CASES = 48
_EMPTINESS_DEPTH = 3
_STEPS_PER_VALUE = 250_000


class Solver:
    """Splits subschemas into cases, and tells what a case allows."""

    def __init__(self, reader: KeywordReader, *, extra_keys: bool) -> None:
        self.reader = reader
        self.budget = reader.budget
        self.extra_keys = extra_keys
        self._give_up_at = 0
        self._cases: dict[Terms, list[NormalizedSchema]] = {}
        self._empty: dict[tuple[Terms, int], bool] = {}
        self._tags: dict[NormalizedSchema, dict[str, frozenset[str]]] = {}
        self._matcher = cache(partial(Matcher, budget=self.budget))
        self._matches: dict[tuple[str, str, str], bool] = {}

    def cases(self, terms: Terms) -> list[NormalizedSchema]:
        """Returns the cases of these subschemas. Logic that costs too much is left to validation."""
        if terms not in self._cases:
            self._give_up_at = self.budget.steps - self.budget.part(_STEPS_PER_VALUE).steps
            schema = self.reader.normalize(terms)
            found = [] if self.extra_keys else self._resolved(schema, only_declared=True)
            self._cases[terms] = found or self._resolved(schema, only_declared=False)
        return self._cases[terms]

    def member(self, schema: NormalizedSchema, name: str) -> Terms:
        """Returns the subschemas that the value under this key must satisfy."""
        self.budget.spend(2 + len(schema.keys))
        if schema.key_names and not self._name_fits(schema.key_names, name):
            return NEVER
        found: list[Terms] = []
        for keys in schema.keys:
            matched = [terms for pattern, terms in keys.patterns if self._passes("pattern", pattern, name)]
            found += [keys.named[name], *matched] if name in keys.named else matched or [keys.rest or ()]
        return all_of(found)

    def scalars(self, schema: NormalizedSchema) -> list[str] | None:
        """Returns every scalar that the schema allows, as JSON, if they are few enough to list."""
        listed = schema.values
        if listed is None:
            steps = numbers.listed(schema) if schema.kinds & NUMBERS else []
            if "string" in schema.kinds or steps is None:
                return None
            listed = ("null", "true", "false", *map(canonical_json, steps))
        self.budget.spend(2 * len(listed))
        excluded = set(schema.excluded)
        return [value for value in listed if value not in excluded and self._admits(schema, value)]

    def _admits(self, schema: NormalizedSchema, literal: str) -> bool:
        kind = kind_of(literal)
        if kind not in schema.kinds:
            return False
        if kind in NUMBERS:
            number = Decimal(literal)
            steps = ((Fraction(number) % Fraction(step) == 0) == met for step, met in schema.multiples)
            return numbers.in_order(schema.low, number, schema.high) and all(steps)
        if kind != "string":
            return True
        text = msgspec.json.decode(literal)
        return (
            schema.length.holds(len(text))
            and all(self._passes("pattern", pattern, text) == met for pattern, met in schema.patterns)
            and all(self._passes("format", name, text) == met for name, met in schema.formats)
        )

    def _passes(self, keyword: str, argument: str, text: str) -> bool:
        if (key := (keyword, argument, text)) not in self._matches:
            self.budget.spend(2 + len(text) // 50)
            self._matches[key] = (
                string_passes(self._matcher(argument), text, self.budget)
                if keyword == "pattern"
                else string_validator(keyword, argument).is_valid(text)
            )
        return self._matches[key]

    def _name_fits(self, terms: Terms, name: str) -> bool:
        return self._holds(self.reader.normalize(terms), canonical_json(name))

    def _holds(self, schema: NormalizedSchema, literal: str) -> bool:
        self.budget.spend(schema.weight)
        return (
            (schema.values is None or literal in schema.values)
            and literal not in schema.excluded
            and self._admits(schema, literal)
            and all(any(self._holds(o, literal) for o in c.options) != c.negated for c in schema.clauses)
        )

    def _spend(self, steps: int = 20) -> None:
        self.budget.spend(steps)
        if self.budget.steps < self._give_up_at:
            raise TooLarge

    def _resolved(self, schema: NormalizedSchema, *, only_declared: bool) -> list[NormalizedSchema]:
        """Returns the schema's cases. With `only_declared`, objects have only the keys they declare."""
        cases = self._with_options_chosen(schema)
        if only_declared:
            cases = list(map(_as_declared, cases))
        return [each for case in cases for each in self._with_negations_applied(case)]

    def _with_options_chosen(self, schema: NormalizedSchema) -> list[NormalizedSchema]:
        """Returns one schema for each way to pick an option from every clause that is not negated."""
        forks = [clause for clause in schema.clauses if not clause.negated]
        if not forks:
            return [schema] if self._kinds(schema, 0) else []
        cases = [replace(schema, clauses=tuple(clause for clause in schema.clauses if clause.negated))]
        for fork in forks:
            try:
                wider = []
                for case in cases:
                    for option in fork.options:
                        merged = self.reader.merge(case, option)
                        if len(forks) > 1:
                            self._spend()
                        if len(forks) == 1 or not self._is_empty(merged, 1):
                            wider += self._with_options_chosen(merged)
                    if len(cases) > 1 and len(wider) > max(_MAX_CASES, 2 * len(cases)):
                        raise TooLarge
                if len(forks) > 1 and len(cases) > _MAX_CASES and len(wider) > len(cases):
                    raise TooLarge
                cases = wider
            except TooLarge:
                cases = _relaxed(cases, fork.place)
        return cases

    def _with_negations_applied(self, schema: NormalizedSchema) -> list[NormalizedSchema]:
        """Returns the cases that remain once the options of each negated clause are subtracted."""
        cases = [replace(schema, clauses=())] if schema.clauses else [schema]
        for clause in schema.clauses:
            try:
                for option in clause.options:
                    narrower = [each for case in cases for each in self._without(case, option, clause)]
                    if len(narrower) > _MAX_CASES:
                        raise TooLarge
                    cases = narrower
            except TooLarge:
                cases = _relaxed(cases, clause.place)
        return cases

    def _without(
        self, case: NormalizedSchema, other: NormalizedSchema, clause: Clause
    ) -> list[NormalizedSchema]:
        if self._tags_differ(case, other):
            return [case]
        self._spend()
        both = self.reader.merge(case, other)
        if other.is_narrower:
            raise TooLarge
        if self._is_empty(both, _EMPTINESS_DEPTH):
            return [case]
        shared = self._kinds(both, _EMPTINESS_DEPTH)
        found = [replace(case, kinds=case.kinds - shared)] if case.kinds - shared else []
        case = replace(case, kinds=shared)
        for outside in complement(other, case, clause.place, self.member):
            self._spend()
            if not self._is_empty(merged := self.reader.merge(case, outside), _EMPTINESS_DEPTH):
                found += self._resolved(merged, only_declared=False)
        return found

    def _tags_differ(self, case: NormalizedSchema, other: NormalizedSchema) -> bool:
        """Quickly tells apart the branches of a tagged union, of which there may be hundreds."""
        self._spend(2)
        if case.kinds & other.kinds != {"object"}:
            return False
        ours, theirs = self._tags_of(case), self._tags_of(other)
        return any(ours[name].isdisjoint(theirs[name]) for name in ours.keys() & theirs.keys())

    def _tags_of(self, schema: NormalizedSchema) -> dict[str, frozenset[str]]:
        if schema not in self._tags:
            listed = (
                (name, self.reader.normalize(self.member(schema, name)).values) for name in schema.required
            )
            self._tags[schema] = {name: frozenset(values) for name, values in listed if values is not None}
        return self._tags[schema]

    def _is_empty(self, schema: NormalizedSchema, depth: int) -> bool:
        """Returns True only if no value is valid. It looks `depth` levels down, so it may fail to tell."""
        if not self._kinds(schema, depth):
            return True
        if not (depth and schema.clauses):
            return False
        if schema.values is not None:
            return not any(self._holds(schema, value) for value in schema.values)
        plain = replace(schema, clauses=())
        return any(
            any(self._covers(option, plain) for option in clause.options)
            if clause.negated
            else all(self._is_empty(self.reader.merge(plain, option), depth - 1) for option in clause.options)
            for clause in schema.clauses
        )

    def _covers(self, wide: NormalizedSchema, narrow: NormalizedSchema) -> bool:
        outside = complement(wide, narrow, "", self.member)
        return not any(self._kinds(self.reader.merge(narrow, each), 1) for each in outside)

    def _kinds(self, schema: NormalizedSchema, depth: int) -> frozenset[str]:
        """Returns the kinds of value that the schema is not known to rule out."""
        if schema.values is not None:
            return frozenset(map(kind_of, self.scalars(schema) or ()))
        kinds = schema.kinds
        if not numbers.in_order(schema.low, None, schema.high):
            kinds -= NUMBERS
        if schema.length.is_empty or any(
            (pattern, not met) in schema.patterns for pattern, met in schema.patterns
        ):
            kinds -= {"string"}
        if "array" in kinds:
            needed = (schema.item(index) for index in range(min(schema.item_count.low, 8)))
            if schema.item_count.is_empty or self._any_empty(needed, depth):
                kinds -= {"array"}
        if "object" in kinds:
            needed = (self.member(schema, name) for name in schema.required)
            if schema.key_count.is_empty or self._any_empty(needed, depth):
                kinds -= {"object"}
        return kinds

    def _any_empty(self, needed: Iterable[Terms], depth: int) -> bool:
        for terms in needed if depth else ():
            if (terms, depth) not in self._empty:
                self._empty[terms, depth] = self._is_empty(self.reader.normalize(terms), depth - 1)
            if self._empty[terms, depth]:
                return True
        return False


def _relaxed(cases: list[NormalizedSchema], place: str) -> list[NormalizedSchema]:
    return [case & NormalizedSchema(relaxed=(place,)) for case in cases]


def _as_declared(schema: NormalizedSchema) -> NormalizedSchema:
    """Narrows a schema that declares keys to an object, with no keys besides those."""
    declared = [keys for keys in schema.keys if keys.declared]
    if not any(keys.named or keys.patterns for keys in declared):
        return schema
    if schema.kinds == KINDS and not schema.items:
        schema = replace(schema, kinds=KINDS - SCALARS - {"array"})
    if any(keys.rest is not None for keys in declared) or schema.key_count.low > len(schema.names):
        return schema
    patterns = tuple((pattern, ()) for keys in declared for pattern, _ in keys.patterns)
    return replace(schema, keys=(*schema.keys, Properties(dict.fromkeys(schema.names, ()), patterns, NEVER)))


class ValueCompiler(Protocol):
    """What the grammars of arrays and objects need from the compiler that calls them."""

    solver: Solver
    budget: Budget
    any_order: bool
    """Whether an object's optional keys may come in any order."""

    def value(self, terms: Terms) -> Node:
        """Returns the grammar of the JSON values that satisfy these subschemas."""

    def relax(self, places: Iterable[str]) -> None:
        """Records keywords that the grammar leaves to validation."""
