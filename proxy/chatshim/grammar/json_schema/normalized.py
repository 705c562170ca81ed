"""The normalized schema: what a schema says about one value, in a form in which two can be merged."""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct, structs

from chatshim.grammar.ir.nodes import Span
from chatshim.grammar.json_schema.document import Subschema

NUMBERS = frozenset({"integer", "fraction"})
SCALARS = NUMBERS | {"null", "boolean", "string"}
KINDS = SCALARS | {"array", "object"}


class Not(Struct, frozen=True):
    """A term that a value satisfies if it fails these terms."""

    terms: "Terms"
    place: str


Terms: TypeAlias = tuple[Subschema | Not, ...]
"""Subschemas that a value must all satisfy. They are read only when needed, since they may recurse."""

NEVER: Terms = (Not((), ""),)


def all_of(parts: list[Terms]) -> Terms:
    return NEVER if NEVER in parts else tuple(dict.fromkeys(term for terms in parts for term in terms))


class Bound(Struct, frozen=True):
    value: Decimal
    exclusive: bool = False


class Items(Struct, frozen=True):
    """The item keywords of one subschema: terms for the first items, and for the `rest`."""

    prefix: tuple[Terms, ...] = ()
    rest: Terms | None = None
    declared: bool = False


class Contains(Struct, frozen=True):
    """A requirement that `count` of the items from index `start` on satisfy the terms."""

    terms: Terms
    count: Span = Span(1)
    start: int = 0


class Properties(Struct, frozen=True, eq=False):
    """The property keywords of one subschema. `rest` is for keys that this one neither names nor matches."""

    named: dict[str, Terms]
    patterns: tuple[tuple[str, Terms], ...] = ()
    rest: Terms | None = None
    declared: bool = False
    """Whether the schema's author wrote these, as opposed to a negation that implies them."""


class Clause(Struct, frozen=True, eq=False):
    """A requirement that the value satisfies one of these schemas or, when negated, none of them."""

    options: "tuple[NormalizedSchema, ...]"
    place: str
    negated: bool = False


class NormalizedSchema(Struct, frozen=True, eq=False):
    """The constraints on one value. `&` merges two into one that requires both.

    Each constraint binds only values of its own kind. A multiple, pattern or format that is paired with
    False must not hold. The kinds are JSON's types, with numbers split into integers and fractions.
    """

    kinds: frozenset[str] = KINDS
    values: tuple[str, ...] | None = None
    """The only scalars allowed, each as `canonical_json` writes it."""
    excluded: tuple[str, ...] = ()
    low: Bound | None = None
    high: Bound | None = None
    multiples: tuple[tuple[Decimal, bool], ...] = ()
    length: Span = Span()
    patterns: tuple[tuple[str, bool], ...] = ()
    formats: tuple[tuple[str, bool], ...] = ()
    items: tuple[Items, ...] = ()
    item_count: Span = Span()
    contains: tuple[Contains, ...] = ()
    unique: bool = False
    keys: tuple[Properties, ...] = ()
    key_count: Span = Span()
    key_names: Terms = ()
    required: tuple[str, ...] = ()
    clauses: tuple[Clause, ...] = ()
    relaxed: tuple[str, ...] = ()
    """The locations of the keywords that the other fields leave out."""
    is_narrower: bool = False
    """Whether some valid values are left out, so that a negation of this schema would let them in."""
    sources: tuple[Subschema, ...] = ()

    def __and__(self, other: "NormalizedSchema") -> "NormalizedSchema":
        if self is ANYTHING or other is ANYTHING:
            return other if self is ANYTHING else self
        pairs = zip(_MERGERS, _DEFAULTS, structs.astuple(self), structs.astuple(other), strict=True)
        constraints = [a if b is unset else b if a is unset else merge(a, b) for merge, unset, a, b in pairs]
        return NormalizedSchema(*constraints)

    @property
    def weight(self) -> int:
        """About how many steps it takes to merge this schema."""
        lists = (self.values or (), self.excluded, self.required, self.clauses, self.keys, self.sources)
        return 8 + sum(map(len, lists)) // 8

    @property
    def names(self) -> list[str]:
        """The keys that the schema names, in its order."""
        return list(dict.fromkeys([*(name for keys in self.keys for name in keys.named), *self.required]))

    def item(self, index: int) -> Terms:
        return all_of(
            [each.prefix[index] if index < len(each.prefix) else each.rest or () for each in self.items]
        )

    def places_of(self, *keywords: str) -> list[str]:
        """Returns these keywords' locations, or the subschema's if a negation only implies them."""
        places = [f"{sub.place}/{word}" for sub in self.sources for word in keywords if word in sub.schema]
        return places or [sub.place for sub in self.sources[:1]] or ["#"]


def _both(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(a + b))


ANYTHING = NormalizedSchema()
_DEFAULTS = structs.astuple(ANYTHING)
_SPECIAL: dict[str, Callable[[Any, Any], Any]] = {
    "values": lambda a, b: tuple(filter(set(b).__contains__, a)),
    "low": lambda a, b: max(a, b, key=lambda bound: (bound.value, bound.exclusive)),
    "high": lambda a, b: min(a, b, key=lambda bound: (bound.value, not bound.exclusive)),
    **dict.fromkeys(("unique", "is_narrower"), operator.or_),
    **dict.fromkeys(("kinds", "length", "item_count", "key_count"), operator.and_),
}
_MERGERS: list[Callable[[Any, Any], Any]] = [
    _SPECIAL.get(field, _both) for field in NormalizedSchema.__struct_fields__
]


def only(kind: str, **constraints: Any) -> NormalizedSchema:
    return NormalizedSchema(kinds=frozenset({kind}), **constraints)


def canonical_json(scalar: object) -> str:
    """Returns a scalar as JSON, in such a way that equal scalars give equal text."""
    if isinstance(scalar, (float, Decimal)):
        number = Decimal(str(scalar))
        return str(int(number)) if number == int(number) else f"{number:f}".rstrip("0")
    return msgspec.json.encode(scalar).decode()


def kind_of(literal: str) -> str:
    kind = {'"': "string", "n": "null", "t": "boolean", "f": "boolean"}.get(literal[0])
    return kind or ("fraction" if "." in literal else "integer")
