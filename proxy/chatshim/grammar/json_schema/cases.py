"""Resolves a schema's logic into cases: shapes without clauses, any of which makes a value valid."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial

import msgspec
from msgspec.structs import replace

from chatshim.grammar.json_schema import numbers
from chatshim.grammar.json_schema.keywords import KeywordReader
from chatshim.grammar.json_schema.negation import misses
from chatshim.grammar.json_schema.normalized import (
    KINDS,
    NEVER,
    NUMBERS,
    SCALARS,
    Clause,
    Keys,
    NormalizedSchema,
    Terms,
    all_of,
    kind_of,
    spelled,
)
from chatshim.grammar.limits import TooLarge
from chatshim.grammar.validation.patterns import Matcher, string_passes, string_validator

# Overlapping cases each cost llama.cpp a stack, so logic may not multiply them past this.
_MAX_CASES = 48
_LOOK_DOWN = 3
_STEPS_PER_VALUE = 250_000


class Solver:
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
        if terms not in self._cases:
            self._give_up_at = self.budget.steps - self.budget.part(_STEPS_PER_VALUE).steps
            shape = self.reader.shape(terms)
            found = [] if self.extra_keys else self._settled(shape, tidy=True)
            self._cases[terms] = found or self._settled(shape, tidy=False)
        return self._cases[terms]

    def member(self, shape: NormalizedSchema, name: str) -> Terms:
        """What the value under this key must satisfy."""
        self.budget.spend(2 + len(shape.keys))
        if shape.key_names and not self._name_fits(shape.key_names, name):
            return NEVER
        found: list[Terms] = []
        for keys in shape.keys:
            matched = [terms for pattern, terms in keys.patterns if self._passes("pattern", pattern, name)]
            found += [keys.named[name], *matched] if name in keys.named else matched or [keys.rest or ()]
        return all_of(found)

    def scalars(self, shape: NormalizedSchema) -> list[str] | None:
        """Every scalar of this shape, if they are few enough to list."""
        listed = shape.values
        if listed is None:
            steps = numbers.listed(shape) if shape.kinds & NUMBERS else []
            if "string" in shape.kinds or steps is None:
                return None
            listed = ("null", "true", "false", *map(spelled, steps))
        self.budget.spend(2 * len(listed))
        excluded = set(shape.excluded)
        return [value for value in listed if value not in excluded and self._admits(shape, value)]

    def _admits(self, shape: NormalizedSchema, output_syntax: str) -> bool:
        kind = kind_of(output_syntax)
        if kind not in shape.kinds:
            return False
        if kind in NUMBERS:
            number = Decimal(output_syntax)
            steps = ((Fraction(number) % Fraction(step) == 0) == met for step, met in shape.multiples)
            return numbers.in_order(shape.low, number, shape.high) and all(steps)
        if kind != "string":
            return True
        text = msgspec.json.decode(output_syntax)
        return (
            shape.length.holds(len(text))
            and all(self._passes("pattern", pattern, text) == met for pattern, met in shape.patterns)
            and all(self._passes("format", name, text) == met for name, met in shape.formats)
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
        return self._holds(self.reader.shape(terms), spelled(name))

    def _holds(self, shape: NormalizedSchema, output_syntax: str) -> bool:
        self.budget.spend(shape.weight)
        return (
            (shape.values is None or output_syntax in shape.values)
            and output_syntax not in shape.excluded
            and self._admits(shape, output_syntax)
            and all(any(self._holds(o, output_syntax) for o in c.options) != c.negated for c in shape.clauses)
        )

    def _make_effort(self, steps: int = 20) -> None:
        self.budget.spend(steps)
        if self.budget.steps < self._give_up_at:
            raise TooLarge

    def _settled(self, shape: NormalizedSchema, *, tidy: bool) -> list[NormalizedSchema]:
        """With `tidy`, each case loses what the schema allows without asking for it."""
        cases = self._chosen(shape)
        if tidy:
            cases = list(map(_as_declared, cases))
        return [each for case in cases for each in self._refused(case)]

    def _chosen(self, shape: NormalizedSchema) -> list[NormalizedSchema]:
        """Takes one option of each clause that is not negated."""
        forks = [clause for clause in shape.clauses if not clause.negated]
        if not forks:
            return [shape] if self._kinds(shape, 0) else []
        cases = [replace(shape, clauses=tuple(clause for clause in shape.clauses if clause.negated))]
        for fork in forks:
            try:
                wider = []
                for case in cases:
                    for option in fork.options:
                        merged = self.reader.merge(case, option)
                        if len(forks) > 1:
                            self._make_effort()
                        if len(forks) == 1 or not self._is_empty(merged, 1):
                            wider += self._chosen(merged)
                    if len(cases) > 1 and len(wider) > max(_MAX_CASES, 2 * len(cases)):
                        raise TooLarge
                if len(forks) > 1 and len(cases) > _MAX_CASES and len(wider) > len(cases):
                    raise TooLarge
                cases = wider
            except TooLarge:
                cases = _relaxed(cases, fork.place)
        return cases

    def _refused(self, shape: NormalizedSchema) -> list[NormalizedSchema]:
        """Takes away the options of each negated clause."""
        cases = [replace(shape, clauses=())] if shape.clauses else [shape]
        for clause in shape.clauses:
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
        self._make_effort()
        both = self.reader.merge(case, other)
        if other.is_narrower:
            raise TooLarge
        if self._is_empty(both, _LOOK_DOWN):
            return [case]
        shared = self._kinds(both, _LOOK_DOWN)
        found = [replace(case, kinds=case.kinds - shared)] if case.kinds - shared else []
        case = replace(case, kinds=shared)
        for miss in misses(other, case, clause.place, self.member):
            self._make_effort()
            if not self._is_empty(merged := self.reader.merge(case, miss), _LOOK_DOWN):
                found += self._settled(merged, tidy=False)
        return found

    def _tags_differ(self, case: NormalizedSchema, other: NormalizedSchema) -> bool:
        """The quick way to tell the branches of a tagged union apart, of which there may be hundreds."""
        self._make_effort(2)
        if case.kinds & other.kinds != {"object"}:
            return False
        ours, theirs = self._tags_of(case), self._tags_of(other)
        return any(ours[name].isdisjoint(theirs[name]) for name in ours.keys() & theirs.keys())

    def _tags_of(self, shape: NormalizedSchema) -> dict[str, frozenset[str]]:
        if shape not in self._tags:
            listed = ((name, self.reader.shape(self.member(shape, name)).values) for name in shape.required)
            self._tags[shape] = {name: frozenset(values) for name, values in listed if values is not None}
        return self._tags[shape]

    def _is_empty(self, shape: NormalizedSchema, depth: int) -> bool:
        """True only if no value has this shape. A look this many levels down may not be enough to tell."""
        if not self._kinds(shape, depth):
            return True
        if not (depth and shape.clauses):
            return False
        if shape.values is not None:
            return not any(self._holds(shape, value) for value in shape.values)
        plain = replace(shape, clauses=())
        return any(
            any(self._covers(option, plain) for option in clause.options)
            if clause.negated
            else all(self._is_empty(self.reader.merge(plain, option), depth - 1) for option in clause.options)
            for clause in shape.clauses
        )

    def _covers(self, wide: NormalizedSchema, narrow: NormalizedSchema) -> bool:
        ways = misses(wide, narrow, "", self.member)
        return not any(self._kinds(self.reader.merge(narrow, way), 1) for way in ways)

    def _kinds(self, shape: NormalizedSchema, depth: int) -> frozenset[str]:
        """The kinds of value that this shape is not known to rule out."""
        if shape.values is not None:
            return frozenset(map(kind_of, self.scalars(shape) or ()))
        kinds = shape.kinds
        if not numbers.in_order(shape.low, None, shape.high):
            kinds -= NUMBERS
        if shape.length.is_empty or any(
            (pattern, not met) in shape.patterns for pattern, met in shape.patterns
        ):
            kinds -= {"string"}
        if "array" in kinds:
            needed = (shape.item(index) for index in range(min(shape.item_count.low, 8)))
            if shape.item_count.is_empty or self._any_empty(needed, depth):
                kinds -= {"array"}
        if "object" in kinds:
            needed = (self.member(shape, name) for name in shape.required)
            if shape.key_count.is_empty or self._any_empty(needed, depth):
                kinds -= {"object"}
        return kinds

    def _any_empty(self, needed: Iterable[Terms], depth: int) -> bool:
        for terms in needed if depth else ():
            if (terms, depth) not in self._empty:
                self._empty[terms, depth] = self._is_empty(self.reader.shape(terms), depth - 1)
            if self._empty[terms, depth]:
                return True
        return False


def _relaxed(cases: list[NormalizedSchema], place: str) -> list[NormalizedSchema]:
    return [case & NormalizedSchema(relaxed=(place,)) for case in cases]


def _as_declared(shape: NormalizedSchema) -> NormalizedSchema:
    """An object that declares keys has only those, and a schema that declares them means an object."""
    declared = [keys for keys in shape.keys if keys.declared]
    if not any(keys.named or keys.patterns for keys in declared):
        return shape
    if shape.kinds == KINDS and not shape.items:
        shape = replace(shape, kinds=KINDS - SCALARS - {"array"})
    if any(keys.rest is not None for keys in declared) or shape.key_count.low > len(shape.names):
        return shape
    patterns = tuple((pattern, ()) for keys in declared for pattern, _ in keys.patterns)
    return replace(shape, keys=(*shape.keys, Keys(dict.fromkeys(shape.names, ()), patterns, NEVER)))
