"""The ways in which a value can miss a shape."""

from collections.abc import Callable, Iterator

from chatshim.grammar.json_schema.normalized import (
    KINDS,
    NEVER,
    NUMBERS,
    Bound,
    Clause,
    Contains,
    Items,
    Keys,
    NormalizedSchema,
    Not,
    Span,
    Terms,
    only,
)


def misses(
    shape: NormalizedSchema,
    within: NormalizedSchema,
    place: str,
    member: Callable[[NormalizedSchema, str], Terms],
) -> Iterator[NormalizedSchema]:
    """Shapes that together cover the values of `within` that miss `shape`. A relaxed one covers more."""
    unknown = (place,)
    if shape.relaxed or shape.is_narrower:
        yield NormalizedSchema(relaxed=unknown)
    yield NormalizedSchema(KINDS - shape.kinds)
    if shape.values is not None:
        yield NormalizedSchema(shape.kinds, excluded=shape.values)
    yield from _scalar_misses(shape)
    yield from _array_misses(shape, place)
    if shape.unique:
        yield only("array", item_count=Span(2), relaxed=unknown)
    for clause in shape.clauses:
        yield NormalizedSchema(clauses=(Clause(clause.options, place, not clause.negated),))
    if "object" not in shape.kinds & within.kinds:
        return
    yield from (only("object", key_count=span) for span in _outside(shape.key_count))
    yield from (only("object", keys=(Keys({name: NEVER}),)) for name in shape.required)
    for name in dict.fromkeys(shape.names + within.names):
        if (terms := member(shape, name)) and not set(terms) <= set(member(within, name)):
            wrong: Terms = () if terms == NEVER else (Not(terms, place),)
            yield only("object", keys=(Keys({name: wrong}),), required=(name,))
    has_other_keys = not any(keys.rest == NEVER and not keys.patterns for keys in within.keys)
    binding = (keys for keys in shape.keys if keys not in within.keys and (keys.rest or keys.patterns))
    if has_other_keys and (any(binding) or shape.key_names):
        yield only("object", key_count=Span(1), relaxed=unknown)


def _scalar_misses(shape: NormalizedSchema) -> Iterator[NormalizedSchema]:
    if shape.excluded:
        yield NormalizedSchema(KINDS - {"array", "object"}, shape.excluded)
    if shape.low:
        yield NormalizedSchema(NUMBERS, high=Bound(shape.low.value, not shape.low.exclusive))
    if shape.high:
        yield NormalizedSchema(NUMBERS, low=Bound(shape.high.value, not shape.high.exclusive))
    yield from (NormalizedSchema(NUMBERS, multiples=((step, not met),)) for step, met in shape.multiples)
    yield from (only("string", length=span) for span in _outside(shape.length))
    yield from (only("string", patterns=((pattern, not met),)) for pattern, met in shape.patterns)
    yield from (only("string", formats=((name, not met),)) for name, met in shape.formats)


def _array_misses(shape: NormalizedSchema, place: str) -> Iterator[NormalizedSchema]:
    yield from (only("array", item_count=span) for span in _outside(shape.item_count))
    for items in shape.items:
        for index, terms in enumerate(items.prefix):
            if terms:
                wrong = Items((*((),) * index, (Not(terms, place),)))
                yield only("array", items=(wrong,), item_count=Span(index + 1))
        if items.rest == NEVER:
            yield only("array", item_count=Span(len(items.prefix) + 1))
        elif items.rest:
            yield only("array", contains=(Contains((Not(items.rest, place),), start=len(items.prefix)),))
    for each in shape.contains:
        for span in _outside(each.count):
            yield only("array", contains=(Contains(each.terms, span, each.start),))


def _outside(span: Span) -> Iterator[Span]:
    if span.low:
        yield Span(0, span.low - 1)
    if span.high is not None:
        yield Span(span.high + 1)
