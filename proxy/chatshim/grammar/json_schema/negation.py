"""Negates a normalized schema, for `not`, `oneOf` and `if`."""

from collections.abc import Callable, Iterator

from chatshim.grammar.ir.nodes import Span
from chatshim.grammar.json_schema.normalized import (
    KINDS,
    NEVER,
    NUMBERS,
    Bound,
    Clause,
    Contains,
    Items,
    NormalizedSchema,
    Not,
    Properties,
    Terms,
    only,
)


def complement(
    schema: NormalizedSchema,
    within: NormalizedSchema,
    place: str,
    member: Callable[[NormalizedSchema, str], Terms],
) -> Iterator[NormalizedSchema]:
    """Yields schemas that together cover the values of `within` that `schema` refuses.

    One that is marked as relaxed covers other values too. `member` gives the subschemas for a key.
    """
    unknown = (place,)
    if schema.relaxed or schema.is_narrower:
        yield NormalizedSchema(relaxed=unknown)
    yield NormalizedSchema(KINDS - schema.kinds)
    if schema.values is not None:
        yield NormalizedSchema(schema.kinds, excluded=schema.values)
    yield from _scalar_complement(schema)
    yield from _array_complement(schema, place)
    if schema.unique:
        yield only("array", item_count=Span(2), relaxed=unknown)
    for clause in schema.clauses:
        yield NormalizedSchema(clauses=(Clause(clause.options, place, not clause.negated),))
    if "object" not in schema.kinds & within.kinds:
        return
    yield from (only("object", key_count=span) for span in _outside(schema.key_count))
    yield from (only("object", keys=(Properties({name: NEVER}),)) for name in schema.required)
    for name in dict.fromkeys(schema.names + within.names):
        if (terms := member(schema, name)) and not set(terms) <= set(member(within, name)):
            wrong: Terms = () if terms == NEVER else (Not(terms, place),)
            yield only("object", keys=(Properties({name: wrong}),), required=(name,))
    has_other_keys = not any(keys.rest == NEVER and not keys.patterns for keys in within.keys)
    binding = (keys for keys in schema.keys if keys not in within.keys and (keys.rest or keys.patterns))
    if has_other_keys and (any(binding) or schema.key_names):
        yield only("object", key_count=Span(1), relaxed=unknown)


def _scalar_complement(schema: NormalizedSchema) -> Iterator[NormalizedSchema]:
    if schema.excluded:
        yield NormalizedSchema(KINDS - {"array", "object"}, schema.excluded)
    if schema.low:
        yield NormalizedSchema(NUMBERS, high=Bound(schema.low.value, not schema.low.exclusive))
    if schema.high:
        yield NormalizedSchema(NUMBERS, low=Bound(schema.high.value, not schema.high.exclusive))
    yield from (NormalizedSchema(NUMBERS, multiples=((step, not met),)) for step, met in schema.multiples)
    yield from (only("string", length=span) for span in _outside(schema.length))
    yield from (only("string", patterns=((pattern, not met),)) for pattern, met in schema.patterns)
    yield from (only("string", formats=((name, not met),)) for name, met in schema.formats)


def _array_complement(schema: NormalizedSchema, place: str) -> Iterator[NormalizedSchema]:
    yield from (only("array", item_count=span) for span in _outside(schema.item_count))
    for items in schema.items:
        for index, terms in enumerate(items.prefix):
            if terms:
                wrong = Items((*((),) * index, (Not(terms, place),)))
                yield only("array", items=(wrong,), item_count=Span(index + 1))
        if items.rest == NEVER:
            yield only("array", item_count=Span(len(items.prefix) + 1))
        elif items.rest:
            yield only("array", contains=(Contains((Not(items.rest, place),), start=len(items.prefix)),))
    for each in schema.contains:
        for span in _outside(each.count):
            yield only("array", contains=(Contains(each.terms, span, each.start),))


def _outside(span: Span) -> Iterator[Span]:
    if span.low:
        yield Span(0, span.low - 1)
    if span.high is not None:
        yield Span(span.high + 1)
