"""Builds the grammar of the objects that a normalized schema allows: named keys, then any others."""

from collections.abc import Iterator
from functools import cache
from itertools import compress

import msgspec

from chatshim.grammar.ir.automaton import combine, unfolded
from chatshim.grammar.ir.nodes import (
    ANY_TEXT,
    EMPTY,
    NOTHING,
    Literal,
    Node,
    Rule,
    Span,
    choice,
    optional,
    repeat,
    sequence,
)
from chatshim.grammar.ir.rewrite import factored
from chatshim.grammar.json_schema import strings
from chatshim.grammar.json_schema.normalized import (
    NEVER,
    NormalizedSchema,
    Terms,
    all_of,
    canonical_json,
    kind_of,
)
from chatshim.grammar.json_schema.punctuation import COLON, COMMA, OBJECT, VALUE, enclosed, separated
from chatshim.grammar.json_schema.solver import ValueCompiler
from chatshim.grammar.limits import TooLarge
from chatshim.grammar.readers.regex import read_pattern

_STEPS_PER_OBJECT = 300_000
_MAX_ORDER_STATES = 48
"""Remembering which optional keys have been written takes a state for each subset of them."""


def object_(schema: NormalizedSchema, compiler: ValueCompiler) -> Node:
    count = schema.key_count
    if not (schema.keys or schema.required or schema.key_names) and count == Span():
        return OBJECT
    required = set(schema.required)
    pairs = [
        (
            sequence(canonical_json(name), COLON, compiler.value(compiler.solver.member(schema, name))),
            name in required,
        )
        for name in schema.names
    ]
    pairs = [(pair, needed) for pair, needed in pairs if needed or pair is not NOTHING]
    other = _other_pair(schema, compiler)
    content = _in_order([*pairs, (separated(other), False)])
    if not count.holds(max(len(required), 1), len(pairs) if other is NOTHING else float("inf")):
        try:
            content = Rule("counted", _counted(pairs, other, count, compiler), looser=content)
        except TooLarge:
            compiler.relax(schema.places_of("minProperties", "maxProperties"))
        if other is not NOTHING and count.low > len(required) + 1:  # one key could be written twice
            compiler.relax(schema.places_of("minProperties"))
    elif compiler.any_order and len(pairs) > max(len(required), 1):
        content = _in_any_order(pairs, other, compiler)
    return enclosed("{}", content, may_be_empty=not (required or count.low))


def _in_order(pairs: list[tuple[Node, bool]]) -> Node:
    """Returns one or more of the key-value pairs, in order. Those flagged True are required."""
    first = next((index for index, (_, needed) in enumerate(pairs) if needed), None)
    later = [sequence(COMMA, pair) if needed else optional(COMMA, pair) for pair, needed in pairs]
    if first is not None:
        return sequence(
            *(optional(pair, COMMA) for pair, _ in pairs[:first]), pairs[first][0], *later[first + 1 :]
        )

    # Halving keeps a regex, which cannot share its tails, to n log n copies.
    def some(start: int, end: int) -> Node:
        if end - start == 1:
            return pairs[start][0]
        middle = (start + end) // 2
        return choice(sequence(some(start, middle), *later[middle:end]), some(middle, end))

    return some(0, len(pairs))


def _in_any_order(pairs: list[tuple[Node, bool]], other: Node, compiler: ValueCompiler) -> Node:
    """Returns one or more of the pairs: the required ones in order, and optional ones anywhere.

    In a fixed order, a model that has passed an optional key can never go back to it.
    """
    pairs = [(Rule("member", pair), is_required) for pair, is_required in pairs]
    needed = [pair for pair, is_required in pairs if is_required]
    optionals = [pair for pair, is_required in pairs if not is_required]
    any_optional: Node = Rule("optional", choice(*optionals))
    others = separated(other)

    def ending(start: Node, most: int | None) -> Node:
        ends = sequence(start, repeat(sequence(COMMA, any_optional), 0, most), optional(COMMA, others))
        return ends if needed else choice(ends, others)

    if (len(needed) + 1) << len(optionals) <= _MAX_ORDER_STATES:
        compiler.budget.spend(20 * _MAX_ORDER_STATES)
        body = _each_once(needed, optionals, others)
    else:
        # Only the count is limited here, so an optional key could be written twice.
        gap = Rule("optionals", repeat(sequence(any_optional, COMMA), 0, len(optionals)))
        parts = [part for pair in needed for part in (COMMA, gap, pair)][1:] or [any_optional]
        body = ending(sequence(*parts), len(optionals))

    # A regex copies a part for each place that it is in, so there free order starts after the required keys.
    ordered = pairs[: pairs.index((needed[-1], True)) + 1] if needed else [(any_optional, True)]
    return Rule("members", body, ending(_in_order(ordered), None if optionals[1:] else 1), is_compact=True)


def _each_once(needed: list[Node], optionals: list[Node], others: Node) -> Node:
    """Returns the pairs with the optional ones in any order, and none of them twice."""

    @cache
    def members(done: int, left: tuple[Node, ...]) -> Node:
        """Returns one or more pairs, after `done` required ones and with the optional ones `left`."""
        ways = [sequence(pair, rest(done, left[:at] + left[at + 1 :])) for at, pair in enumerate(left)]
        return choice(*ways, sequence(needed[done], rest(done + 1, left)) if done < len(needed) else others)

    @cache
    def rest(done: int, left: tuple[Node, ...]) -> Node:
        more = sequence(COMMA, members(done, left))
        return more if done < len(needed) else optional(more)

    return members(0, tuple(optionals))


def _counted(pairs: list[tuple[Node, bool]], other: Node, count: Span, compiler: ValueCompiler) -> Node:
    """Enforces the bounds on the number of keys. A state is the next pair, and how many are written."""
    most = max(1, count.low, count.high or 0)

    def moves(state: tuple[int, int]) -> Iterator[tuple[Node, tuple[int, int] | None]]:
        index, written = state
        if index < len(pairs):
            pair, needed = pairs[index]
            if written != count.high:
                yield sequence(COMMA if written else EMPTY, pair), (index + 1, min(written + 1, most))
            if not needed:
                yield EMPTY, (index + 1, written)
        elif written:
            left = None if count.high is None else count.high - written
            yield repeat(sequence(COMMA, other), max(count.low - written, 0), left), None
        else:
            yield separated(other, count.low, count.high), None

    return unfolded((0, 0), moves, compiler.budget.part(_STEPS_PER_OBJECT))


def _other_pair(schema: NormalizedSchema, compiler: ValueCompiler) -> Node:
    """Returns the grammar of a key that the schema does not name, with its value."""
    if any(keys.rest == NEVER and not keys.patterns for keys in schema.keys):
        return NOTHING
    sources = list(dict.fromkeys(pattern for keys in schema.keys for pattern, _ in keys.patterns))
    allowed = _key_names(schema, compiler)
    if not sources and (allowed is ANY_TEXT or not schema.names):
        value = compiler.value(_terms(schema, set()))
        if value is NOTHING:
            return NOTHING
        key = strings.other_than(schema.names, compiler.budget) if schema.names else strings.quoted(allowed)
        return sequence(key, COLON, value)
    try:
        return _patterned_pair(schema, sources, allowed, compiler)
    except TooLarge:
        compiler.relax(schema.places_of("patternProperties", "propertyNames"))
        return sequence(strings.other_than(schema.names, compiler.budget), COLON, VALUE)


def _patterned_pair(
    schema: NormalizedSchema, sources: list[str], allowed: Node, compiler: ValueCompiler
) -> Node:
    """Enforces `patternProperties`. Keys are grouped by the patterns they match, which decide the value."""
    patterns = [read_pattern(source, compiler.budget) for source in sources]
    if not all(pattern.exact for pattern in patterns):
        raise TooLarge
    tested = [node for pattern in patterns for node in pattern.wanted + pattern.unwanted]
    named = factored(map(Literal, schema.names))
    languages = list(dict.fromkeys([allowed, named, *tested]))
    effort = compiler.budget.part(_STEPS_PER_OBJECT)
    automaton = combine(languages, effort)
    groups: dict[Terms, set[frozenset[int]]] = {}
    for verdict in dict.fromkeys(automaton.verdicts):
        inside = {languages[index] for index in verdict}
        if allowed in inside and named not in inside:
            matched = (inside.issuperset(p.wanted) and inside.isdisjoint(p.unwanted) for p in patterns)
            groups.setdefault(_terms(schema, set(compress(sources, matched))), set()).add(verdict)
    groups.pop(NEVER, None)
    keys = {terms: automaton.language(verdicts, effort) for terms, verdicts in groups.items()}
    return choice(
        *(
            sequence(strings.quoted(Rule("key", key, looser=ANY_TEXT)), COLON, compiler.value(terms))
            for terms, key in keys.items()
        )
    )


def _terms(schema: NormalizedSchema, matched: set[str]) -> Terms:
    found: list[Terms] = []
    for keys in schema.keys:
        found += [terms for pattern, terms in keys.patterns if pattern in matched] or [keys.rest or ()]
    return all_of(found)


def _key_names(schema: NormalizedSchema, compiler: ValueCompiler) -> Node:
    if not schema.key_names:
        return ANY_TEXT
    options: list[Node] = []
    for case in compiler.solver.cases(schema.key_names):
        compiler.relax(case.relaxed)
        if case.values is not None:
            listed = compiler.solver.scalars(case) or ()
            options += [Literal(msgspec.json.decode(name)) for name in listed if kind_of(name) == "string"]
        elif "string" in case.kinds:
            options.append(strings.language(case, compiler.budget, compiler.relax))
    return factored(options) if len(options) != 1 else options[0]
