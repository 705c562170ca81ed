"""Reads the keywords of each draft of JSON Schema into normalized schemas."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from chatshim.grammar.ir.nodes import Span
from chatshim.grammar.json_schema.document import (
    DRAFT_2019,
    DRAFT_2020,
    REFERENCES,
    UNEVALUATED,
    Document,
    Subschema,
)
from chatshim.grammar.json_schema.normalized import (
    ANYTHING,
    KINDS,
    NEVER,
    NUMBERS,
    SCALARS,
    Bound,
    Clause,
    Contains,
    Items,
    NormalizedSchema,
    Not,
    Properties,
    Terms,
    canonical_json,
    only,
)
from chatshim.grammar.limits import UNREACHABLE, SchemaError

_NUMBER_WORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_STRING_WORDS = {"minLength", "maxLength", "pattern", "format"}
_ARRAY_WORDS = {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"}
_KEY_WORDS = {"properties", "patternProperties", "additionalProperties"}
_OBJECT_WORDS = _KEY_WORDS | {"required", "minProperties", "maxProperties", "propertyNames"}
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_CONTENT_WORDS = ("contentEncoding", "contentMediaType")
_APPLICATORS = {"allOf", "anyOf", "oneOf", "not", "if", "enum", "const", *REFERENCES, *_DEPENDENCIES}
_WORDS = {"type", *UNEVALUATED, *_CONTENT_WORDS}.union(
    _NUMBER_WORDS, _STRING_WORDS, _ARRAY_WORDS, _OBJECT_WORDS, _APPLICATORS
)
_DRAFTS_OF = {
    **dict.fromkeys(("const", "contains", "propertyNames"), range(6, DRAFT_2020 + 1)),
    **dict.fromkeys(_CONTENT_WORDS, range(6, 8)),
    **dict.fromkeys(
        ("dependentRequired", "dependentSchemas", *UNEVALUATED), range(DRAFT_2019, DRAFT_2020 + 1)
    ),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), range(DRAFT_2020, DRAFT_2020 + 1)),
    "if": range(7, DRAFT_2020 + 1),
    "$recursiveRef": range(DRAFT_2019, DRAFT_2020),
}
_MAX_BRANCHES = 64
_NO_VALUE = NormalizedSchema(kinds=frozenset())


class KeywordReader:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.budget = document.budget
        self.known = {word for word in _WORDS if document.draft in _DRAFTS_OF.get(word, (document.draft,))}
        self.has_unevaluated = any(w in sub.schema for sub in document.by_id.values() for w in UNEVALUATED)
        self._normalized: dict[Subschema | Not, NormalizedSchema | None] = {}

    def terms(self, schema: Subschema | dict[str, Any] | bool) -> Terms:
        """Returns a subschema as terms. A bare `$ref` gives its target, so that all uses share one rule."""
        if isinstance(schema, bool):
            return () if schema else NEVER
        sub = schema if isinstance(schema, Subschema) else self.document.by_id[id(schema)]
        words = self._words(sub)
        if words == ["$ref"] and isinstance(target := self.document.target(sub), Subschema):
            return (target,)
        return (sub,) if words else ()

    def normalize(self, terms: Terms) -> NormalizedSchema:
        """Returns one normalized schema that requires all of the terms."""
        merged = ANYTHING
        for term in terms:
            if term not in self._normalized:
                self._normalized[term] = None
                self._normalized[term] = self._read(term)
            if (normalized := self._normalized[term]) is None:
                raise SchemaError(f"{term.place}: it refers to itself without going into an array or object")
            merged = self.merge(merged, normalized)
        return merged

    def merge(self, a: NormalizedSchema, b: NormalizedSchema) -> NormalizedSchema:
        self.budget.spend(1 if a is ANYTHING else a.weight + b.weight)
        return a & b

    def _words(self, sub: Subschema) -> list[str]:
        if self.document.draft < DRAFT_2019 and "$ref" in sub.schema:
            return ["$ref"]
        return [word for word in sub.schema if word in self.known]

    def _read(self, sub: Subschema | Not) -> NormalizedSchema:
        if isinstance(sub, Not):
            return _none_of([self.normalize(sub.terms)], sub.place) if sub.terms else _NO_VALUE
        words = self._words(sub)
        constraints = self._constraints(sub, {word: sub.schema[word] for word in words})
        own = NormalizedSchema(sources=(sub,), **dict(constraints))
        # Keys keep the order in which the schema names them, also across $ref and allOf.
        merged = ANYTHING if "properties" in words else own
        for word in words:
            if word == "properties":
                merged = self.merge(merged, own)
            elif word in _APPLICATORS:
                for normalized in self._applied(sub, word):
                    merged = self.merge(merged, normalized)
        rests = {word: self.terms(sub.schema[word]) for word in UNEVALUATED if word in words}
        return self._with_unevaluated(merged, rests, sub) if rests else merged

    def _constraints(self, sub: Subschema, schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        if "type" in schema:
            types = frozenset([schema["type"]] if isinstance(schema["type"], str) else schema["type"])
            yield "kinds", (types | NUMBERS if "number" in types else types) & KINDS
        if not _NUMBER_WORDS.isdisjoint(schema):
            yield "low", _bound(schema, "minimum", "exclusiveMinimum", 1)
            yield "high", _bound(schema, "maximum", "exclusiveMaximum", -1)
            if "multipleOf" in schema:
                yield "multiples", ((Decimal(str(schema["multipleOf"])), True),)
        if not _STRING_WORDS.isdisjoint(schema):
            yield "length", _span(schema, "Length")
            for word in schema.keys() & {"pattern", "format"}:
                yield f"{word}s", ((schema[word], True),)
        if not _ARRAY_WORDS.isdisjoint(schema):
            yield from self._array_constraints(sub, schema)
        if not _OBJECT_WORDS.isdisjoint(schema):
            yield from self._object_constraints(schema)
        if content := [word for word in _CONTENT_WORDS if schema.get(word) in ("base64", "application/json")]:
            yield "relaxed", tuple(f"{sub.place}/{word}" for word in content)

    def _array_constraints(self, sub: Subschema, schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        prefix, rest = schema.get("prefixItems", ()), schema.get("items")
        if isinstance(rest, list):
            prefix, rest = rest, sub.schema.get("additionalItems")
        items = Items(
            tuple(map(self.terms, prefix)), None if rest is None else self.terms(rest), declared=True
        )
        yield "items", (items,)
        yield "item_count", _span(schema, "Items")
        yield "unique", schema.get("uniqueItems", False)
        if "contains" in schema:
            counts = {"minContains": 1} | (sub.schema if self.document.draft >= DRAFT_2019 else {})
            yield "contains", (Contains(self.terms(schema["contains"]), _span(counts, "Contains")),)

    def _object_constraints(self, schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        if not _KEY_WORDS.isdisjoint(schema):
            named, patterns = (
                {key: self.terms(held) for key, held in schema.get(word, {}).items()}
                for word in ("properties", "patternProperties")
            )
            rest = self.terms(schema["additionalProperties"]) if "additionalProperties" in schema else None
            yield "keys", (Properties(named, tuple(patterns.items()), rest, declared=True),)
        yield "required", tuple(schema.get("required", ()))
        yield "key_count", _span(schema, "Properties")
        yield "key_names", self.terms(schema.get("propertyNames", True))

    def _applied(self, sub: Subschema, word: str) -> Iterator[NormalizedSchema]:
        held, place = sub.schema[word], f"{sub.place}/{word}"
        if word in REFERENCES:
            target = self.document.target(sub, word)
            scoped = word != "$ref" and len({each.base for each in self.document.named.values()}) > 1
            yield NormalizedSchema(relaxed=(place,)) if target is None or scoped else self._of(target)
        elif word in ("enum", "const"):
            yield self._constants(held if word == "enum" else [held], place)
        elif word == "allOf":
            yield from map(self._of, held)
        elif word == "anyOf":
            yield _any_of(list(map(self._of, held)), place)
        elif word == "oneOf":
            yield self._one_of(list(map(self._of, held)), place)
        elif word == "not":
            yield _none_of([self._of(held)], place)
        elif word == "if":
            test, then, otherwise = (self._of(sub.schema.get(key, True)) for key in ("if", "then", "else"))
            if "then" in sub.schema or "else" in sub.schema or self.has_unevaluated:
                yield _any_of([self.merge(test, then), self.merge(_none_of([test], place), otherwise)], place)
        else:
            for name, needs in held.items():
                also = NormalizedSchema(required=tuple(needs)) if isinstance(needs, list) else self._of(needs)
                present = self.merge(only("object", required=(name,)), also)
                yield _any_of([NormalizedSchema(keys=(Properties({name: NEVER}),)), present], place)

    def _of(self, schema: Subschema | dict[str, Any] | bool) -> NormalizedSchema:
        return self.normalize(self.terms(schema))

    def _one_of(self, options: list[NormalizedSchema], place: str) -> NormalizedSchema:
        listed = [value for option in options for value in option.values or ()]
        if all(option.values for option in options) and len(set(listed)) == len(listed):
            return _any_of(options, place)
        self.budget.spend(len(options) ** 2 // 50)
        others = (options[:index] + options[index + 1 :] for index in range(len(options)))
        return _any_of(
            [self.merge(a, _none_of(b, place)) for a, b in zip(options, others, strict=True)], place
        )

    def _constants(self, values: list[Any], place: str) -> NormalizedSchema:
        self.budget.spend(3 * len(values))
        scalars = dict.fromkeys(
            canonical_json(value) for value in values if not isinstance(value, (list, dict))
        )
        options = [NormalizedSchema(SCALARS, tuple(scalars))] if scalars else []

        def equal_to(value: Any) -> Terms:
            return (Subschema({"enum": [value]}, place),)

        for value in values:
            if isinstance(value, list):
                items = Items(tuple(map(equal_to, value)), NEVER)
                options.append(only("array", items=(items,), item_count=Span(len(value))))
            elif isinstance(value, dict):
                keys = Properties({key: equal_to(each) for key, each in value.items()}, (), NEVER)
                options.append(only("object", keys=(keys,), required=tuple(value)))
        return _any_of(options, place)

    def _with_unevaluated(
        self, normalized: NormalizedSchema, rests: dict[str, Terms], sub: Subschema
    ) -> NormalizedSchema:
        """Applies the `unevaluated` keywords to each combination of branches, on which they depend."""
        done: list[NormalizedSchema] = []
        pending = [normalized]
        while pending:
            branch = pending.pop()
            fork = next((clause for clause in branch.clauses if not clause.negated), None)
            if not fork:
                done.append(self.merge(branch, _unevaluated(branch, rests, sub)))
            elif len(done) + len(pending) + len(fork.options) > _MAX_BRANCHES:
                done.append(branch & NormalizedSchema(relaxed=tuple(f"{sub.place}/{word}" for word in rests)))
            else:
                rest = replace(branch, clauses=tuple(each for each in branch.clauses if each is not fork))
                pending += [self.merge(rest, option) for option in reversed(fork.options)]
        # Keys and items also count as evaluated by a branch that passes besides the one taken.
        return _any_of(done, sub.place) & NormalizedSchema(is_narrower=len(done) > 1)


def _unevaluated(normalized: NormalizedSchema, rests: dict[str, Terms], sub: Subschema) -> NormalizedSchema:
    added = ANYTHING
    all_keys = [keys for keys in normalized.keys if keys.declared]
    all_items = [items for items in normalized.items if items.declared]
    if "unevaluatedProperties" in rests and all(keys.rest is None for keys in all_keys):
        named: dict[str, Terms] = {name: () for keys in all_keys for name in keys.named}
        patterns = tuple((pattern, ()) for keys in all_keys for pattern, _ in keys.patterns)
        added &= NormalizedSchema(
            keys=(Properties(named, patterns, rests["unevaluatedProperties"], declared=True),)
        )
    if "unevaluatedItems" in rests and all(items.rest is None for items in all_items):
        if normalized.contains:
            return added & NormalizedSchema(relaxed=(f"{sub.place}/unevaluatedItems",))
        count = max((len(items.prefix) for items in all_items), default=0)
        added &= NormalizedSchema(items=(Items(((),) * count, rests["unevaluatedItems"], declared=True),))
    return added


def _any_of(options: list[NormalizedSchema], place: str) -> NormalizedSchema:
    return options[0] if len(options) == 1 else NormalizedSchema(clauses=(Clause(tuple(options), place),))


def _none_of(options: list[NormalizedSchema], place: str) -> NormalizedSchema:
    return NormalizedSchema(clauses=(Clause(tuple(options), place, negated=True),))


def _span(schema: dict[str, Any], noun: str) -> Span:
    high = schema.get(f"max{noun}", UNREACHABLE)
    return Span(int(schema.get(f"min{noun}", 0)), int(high) if high < UNREACHABLE else None)


def _bound(schema: dict[str, Any], inclusive: str, exclusive: str, sign: int) -> Bound | None:
    strict = schema.get(exclusive, False)
    bounds = [Bound(Decimal(str(schema[inclusive])), strict is True)] if inclusive in schema else []
    if not isinstance(strict, bool):
        bounds.append(Bound(Decimal(str(strict)), exclusive=True))
    return max(bounds, key=lambda bound: (sign * bound.value, bound.exclusive), default=None)
