"""Builds the grammar of the arrays that a normalized schema allows."""

from collections.abc import Iterator
from itertools import product
from typing import TypeAlias

from chatshim.grammar.ir.automaton import unfolded
from chatshim.grammar.ir.nodes import EMPTY, NOTHING, Node, Rule, Span, optional, sequence
from chatshim.grammar.json_schema.normalized import SCALARS, Contains, NormalizedSchema, Not, Terms
from chatshim.grammar.json_schema.punctuation import ARRAY, COMMA, enclosed, separated
from chatshim.grammar.json_schema.solver import ValueCompiler
from chatshim.grammar.limits import TooLarge

_STEPS_PER_ARRAY = 150_000

_Counts: TypeAlias = tuple[int, tuple[int, ...]]


def array(schema: NormalizedSchema, compiler: ValueCompiler) -> Node:
    count = schema.item_count
    prefix = max((len(items.prefix) for items in schema.items), default=0)
    if count.is_empty:
        return NOTHING
    if not (schema.items or schema.contains or schema.unique) and count == Span():
        return ARRAY
    content = _in_order(schema, prefix, compiler)
    if schema.contains:
        try:
            content = Rule("containing", _containing(schema, prefix, compiler), looser=content)
        except TooLarge:
            compiler.relax(schema.places_of("contains"))
    if schema.unique and (count.high is None or count.high > 1):
        try:
            content = Rule("distinct", _distinct(schema, prefix, compiler), looser=content)
        except TooLarge:
            compiler.relax(schema.places_of("uniqueItems"))
    may_be_empty = not (count.low or any(each.count.low for each in schema.contains))
    return enclosed("[]", content, may_be_empty=may_be_empty)


def _in_order(schema: NormalizedSchema, prefix: int, compiler: ValueCompiler) -> Node:
    low, high = schema.item_count.low, schema.item_count.high
    content: Node = NOTHING
    if high is None or high > prefix:
        content = separated(compiler.value(schema.item(prefix)), low - prefix, high and high - prefix)
    for index in reversed(range(prefix if high is None else min(prefix, high))):
        rest = sequence(COMMA, content)
        content = sequence(compiler.value(schema.item(index)), rest if index + 1 < low else optional(rest))
    return content


def _distinct(schema: NormalizedSchema, prefix: int, compiler: ValueCompiler) -> Node:
    """Enforces `uniqueItems` where few scalars are possible. A state is the set of items so far."""
    options = [_scalars(schema.item(index), compiler) for index in range(prefix + 1)]
    if schema.contains:
        raise TooLarge

    def moves(used: frozenset[str]) -> Iterator[tuple[Node, frozenset[str] | None]]:
        if used and schema.item_count.holds(len(used)):
            yield EMPTY, None
        if len(used) != schema.item_count.high:
            for item in options[min(len(used), prefix)]:
                if item not in used:
                    yield sequence(COMMA if used else EMPTY, item), used | {item}

    return unfolded(frozenset[str](), moves, compiler.budget.part(_STEPS_PER_ARRAY))


def _scalars(terms: Terms, compiler: ValueCompiler) -> list[str]:
    found: list[str] = []
    for case in compiler.solver.cases(terms):
        scalars = compiler.solver.scalars(case)
        if scalars is None or (case.values is None and not case.kinds <= SCALARS):
            raise TooLarge
        found += scalars
    return list(dict.fromkeys(found))


def _containing(schema: NormalizedSchema, prefix: int, compiler: ValueCompiler) -> Node:
    """Enforces `contains`. A state is the number of items so far, and of matches for each `contains`."""
    low, high = schema.item_count.low, schema.item_count.high
    last = max(1, prefix, low, high or 0, *(each.start for each in schema.contains))
    place = schema.places_of("contains")[0]
    if len(schema.contains) > 3:
        raise TooLarge

    def outcomes(each: Contains, index: int, seen: int) -> Iterator[tuple[Terms, int]]:
        if index < each.start or (each.count.high is None and seen >= each.count.low):
            yield (), seen
            return
        # Only an upper bound needs the other items to miss.
        yield () if each.count.high is None else (Not(each.terms, place),), seen
        if seen != each.count.high:
            yield each.terms, seen + 1

    def moves(state: _Counts) -> Iterator[tuple[Node, _Counts | None]]:
        index, matches = state
        pairs = list(zip(schema.contains, matches, strict=True))
        if index >= max(low, 1) and all(each.count.holds(seen) for each, seen in pairs):
            yield EMPTY, None
        if index != high:
            for ways in product(*(outcomes(each, index, seen) for each, seen in pairs)):
                item = compiler.value(schema.item(index) + tuple(term for terms, _ in ways for term in terms))
                after = (min(index + 1, last), tuple(seen for _, seen in ways))
                yield sequence(COMMA if index else EMPTY, item), after

    return unfolded((0, (0,) * len(schema.contains)), moves, compiler.budget.part(_STEPS_PER_ARRAY))
