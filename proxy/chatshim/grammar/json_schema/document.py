"""Indexes a schema's subschemas, resolves `$ref`, and rewrites OpenAPI's keywords as standard ones."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urldefrag, urljoin

from msgspec import Struct

from chatshim.grammar.limits import MAX_DEPTH, Budget, SchemaError
from chatshim.grammar.readers.regex_dialects import standard
from chatshim.json_values import follow_pointer, json_pointer

DRAFT_2019, DRAFT_2020 = 2019, 2020
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")

_HOLD_NAMED = {"properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas"}
_HOLD_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "additionalProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "contains", "contentSchema", *UNEVALUATED),
}
_MAY_BE_NULL = ("const", "default")
_MAY_REFUSE_NULL = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "const")
META_SCHEMAS = {
    **{draft: f"http://json-schema.org/draft-0{draft}/schema" for draft in (4, 6, 7)},
    DRAFT_2019: "https://json-schema.org/draft/2019-09/schema",
    DRAFT_2020: "https://json-schema.org/draft/2020-12/schema",
}
_DRAFTS = {address.partition(":")[2]: draft for draft, address in META_SCHEMAS.items()}


class Subschema(Struct, eq=False):
    """A subschema, with its location as a JSON Pointer (`place`) and its base URI."""

    schema: dict[str, Any]
    place: str
    base: str = ""


class _BadReference(SchemaError):
    """A reference that is remote or points to no schema."""


def draft_of(address: object) -> int | None:
    return _DRAFTS.get(str(address).partition(":")[2].rstrip("#"))


def subschemas(schema: dict[str, Any]) -> Iterator[tuple[str, str | int | None, dict[str, Any]]]:
    """Yields each direct subschema with its keyword, and its name or index where it has one."""
    for keyword, held in schema.items():
        if keyword in _HOLD_NAMED and isinstance(held, dict):
            yield from ((keyword, name, each) for name, each in held.items() if isinstance(each, dict))
        elif keyword in _HOLD_SCHEMAS and isinstance(held, list):
            yield from ((keyword, index, each) for index, each in enumerate(held) if isinstance(each, dict))
        elif keyword in _HOLD_SCHEMAS and isinstance(held, dict):
            yield keyword, None, held


class Document:
    """A schema with its subschemas indexed, by the `id` of their dict (`by_id`) and by URI (`named`)."""

    def __init__(
        self,
        schema: dict[str, Any],
        draft: int,
        budget: Budget,
        check: Callable[[Subschema, int], None],
        *,
        standardize: bool = True,
    ) -> None:
        """`check` refuses a malformed subschema: a reference can reach where the meta-schema does not.

        The schema is edited in place. Without `standardize`, it loses only its null keywords.
        """
        self._standardizes = standardize
        self.check = check
        self.draft = draft
        self.budget = budget
        self.by_id: dict[int, Subschema] = {}
        self.named: dict[str, Subschema] = {}
        self.checked: set[Subschema] = set()
        self.targets: dict[tuple[Subschema, str], Subschema | bool | None] = {}
        self._references: list[tuple[Subschema, str]] = []
        self.root = self.named[""] = self._index(schema, "#", "", 0)
        # A target under an unknown keyword, such as OpenAPI's `components`, has to be standardized too.
        for reference in self._references:
            with suppress(_BadReference):  # It is raised again if the reference is used.
                self.targets[reference] = self._look_up(*reference)

    def _index(self, schema: dict[str, Any], place: str, base: str, depth: int) -> Subschema:
        if depth > MAX_DEPTH:
            raise SchemaError(f"{place[:200]}: the schema is nested more than {MAX_DEPTH} deep")
        self.budget.spend(5 + len(place) // 50)
        sub = self.by_id[id(schema)] = Subschema(schema, place, base)
        _drop_null_keywords(schema)
        if self._standardizes:
            _expand_nullable(schema)
        name = schema.get("id" if self.draft == 4 else "$id")
        if isinstance(name, str) and (self.draft >= DRAFT_2019 or "$ref" not in schema):
            sub.base, anchor = _joined(sub, name)
            self.named.setdefault(f"{sub.base}#{anchor}" if anchor else sub.base, sub)
            if sub.base:
                self.named.setdefault(sub.base, sub)
        elif self._standardizes:  # only a resource of its own can change the draft
            schema.pop("$schema", None)
        for keyword in ("$anchor", "$dynamicAnchor"):
            if keyword in schema:
                self.named.setdefault(f"{sub.base}#{schema[keyword]}", sub)
        for keyword, key, held in subschemas(schema):
            self._index(
                held, f"{place}/{keyword}{'' if key is None else json_pointer(key)}", sub.base, depth + 1
            )
        self._references += [(sub, word) for word in REFERENCES if word in schema]
        if self._standardizes:
            self._standardize(schema)
        return sub

    def _standardize(self, schema: dict[str, Any]) -> None:
        """Standardizes references and patterns, in place, since the validator gets the same objects."""
        if isinstance(reference := schema.get("$ref"), str):  # such as `#/$defs/Page<User>`
            address, mark, fragment = reference.partition("#")
            schema["$ref"] = address + mark + quote(unquote(fragment), safe="/?:@!$&'()*+,;=")
        if isinstance(pattern := schema.get("pattern"), str):
            self.budget.spend(len(pattern))
            schema["pattern"] = standard(pattern)
        if isinstance(patterned := schema.get("patternProperties"), dict):
            self.budget.spend(sum(map(len, patterned)))
            rewritten = {standard(pattern): held for pattern, held in patterned.items()}
            if len(rewritten) < len(patterned):
                raise SchemaError(f"{self.by_id[id(schema)].place}/patternProperties: a pattern stands twice")
            schema["patternProperties"] = rewritten

    def target(self, sub: Subschema, keyword: str = "$ref") -> Subschema | bool | None:
        """Returns what a reference points to, or None for a draft's own meta-schema."""
        if (sub, keyword) not in self.targets:
            self.targets[sub, keyword] = self._look_up(sub, keyword)
        if isinstance(target := self.targets[sub, keyword], Subschema) and target not in self.checked:
            self.check(target, self.draft)
            self.checked.add(target)
        return target

    def referenced(self, sub: Subschema) -> list[Subschema]:
        targets = (self.target(sub, keyword) for keyword in REFERENCES if keyword in sub.schema)
        return [target for target in targets if isinstance(target, Subschema)]

    def _look_up(self, sub: Subschema, keyword: str) -> Subschema | bool | None:
        address, fragment = _joined(sub, str(sub.schema[keyword]))
        what = f"{sub.place}/{keyword}: {unquote(str(sub.schema[keyword]))!r}"
        if address not in self.named:
            if draft_of(address):
                return None
            raise _BadReference(f"{what} is remote, and is never fetched")
        nowhere = _BadReference(f"{what} does not point to a schema")
        if fragment and not fragment.startswith("/"):
            if f"{address}#{fragment}" not in self.named:
                raise nowhere
            return self.named[f"{address}#{fragment}"]
        resource = self.named[address]
        try:
            *path, found = follow_pointer(resource.schema, unquote(fragment))
        except LookupError:
            raise nowhere from None
        if isinstance(found, bool):
            return found
        if not isinstance(found, dict):
            raise nowhere
        if id(found) not in self.by_id:
            nearest = next(self.by_id[id(outer)] for outer in reversed(path) if id(outer) in self.by_id)
            self._index(found, resource.place + unquote(fragment), nearest.base, 0)
        return self.by_id[id(found)]


def _joined(sub: Subschema, reference: str) -> tuple[str, str]:
    if reference.startswith("#"):  # urljoin would lose a base such as a URN
        return sub.base, reference[1:]
    try:
        return urldefrag(urljoin(sub.base, reference))
    except ValueError:
        raise _BadReference(f"{sub.place}: {reference!r} is not a URI") from None


def _drop_null_keywords(schema: dict[str, Any]) -> None:
    """Removes the keywords that a serialiser wrote as null because they were not set."""
    for keyword in [key for key, value in schema.items() if value is None and key not in _MAY_BE_NULL]:
        del schema[keyword]
    if isinstance(properties := schema.get("properties"), dict):
        properties.update({name: {} for name, held in properties.items() if held is None})


def _expand_nullable(schema: dict[str, Any]) -> None:
    """Makes a schema with `nullable: true` allow null, whichever of its keywords would refuse it."""
    if schema.get("nullable") is not True:
        return
    del schema["nullable"]
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"]]
    for keyword, null in (("type", "null"), ("enum", None)):
        if isinstance(allowed := schema.get(keyword), list) and null not in allowed:
            allowed.append(null)
    refusing = {keyword: schema.pop(keyword) for keyword in _MAY_REFUSE_NULL if keyword in schema}
    if refusing.keys() == {"anyOf"} and isinstance(refusing["anyOf"], list):
        # Its options stay where they are, since references may point at them.
        schema["anyOf"] = [*refusing["anyOf"], {"type": "null"}]
    elif refusing:
        schema["anyOf"] = [refusing, {"type": "null"}]
