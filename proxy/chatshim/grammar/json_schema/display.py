"""Rewrites a schema for a model to read. A malformed schema is returned as it is."""

from typing import Any

import msgspec

from chatshim.grammar.json_schema.document import DRAFT_2020, Document, Subschema, draft_of, subschemas
from chatshim.grammar.limits import Budget, SchemaError

_DEFINITIONS = ("$defs", "definitions")
_NAMES = ("$id", "$anchor")
_ANNOTATIONS = frozenset({"title", "description", "default", "examples"})
_MAX_GROWTH = 3
_MIN_ROOM = 4000
"""Inlining may add this many bytes, and `_MAX_GROWTH` times the schema's own size."""
_MAX_NESTING = 32


def without_null_keywords(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        return _document(schema).root.schema
    except SchemaError:
        return schema


def inline_references(schema: dict[str, Any]) -> dict[str, Any]:
    """Replaces each `$ref` with its target, unless the schema would grow too much.

    A reference that leads back into itself stays, and then so do the definitions.
    """
    try:
        document = _document(schema)
        inliner = _Inliner(document, Budget(_MIN_ROOM + _MAX_GROWTH * len(msgspec.json.encode(schema))))
        inlined = inliner.inlined(document.root, ())
    except SchemaError:
        return schema
    if inliner.left_references:
        inlined |= {keyword: schema[keyword] for keyword in _DEFINITIONS if keyword in schema}
    return inlined


def _document(schema: dict[str, Any]) -> Document:
    copy = msgspec.json.decode(msgspec.json.encode(schema))
    draft = draft_of(schema.get("$schema")) or DRAFT_2020
    return Document(copy, draft, Budget(), check=lambda *_: None, standardize=False)


class _Inliner:
    def __init__(self, document: Document, room: Budget) -> None:
        self._document = document
        self._room = room
        self.left_references = False

    def inlined(self, sub: Subschema, path: tuple[Subschema, ...]) -> dict[str, Any]:
        path = (*path, sub)
        schema: dict[str, Any] = {
            keyword: value.copy() if isinstance(value, dict | list) else value
            for keyword, value in sub.schema.items()
            if keyword not in _DEFINITIONS
        }
        for keyword, key, held in list(subschemas(schema)):
            original = sub.schema[keyword] if key is None else held
            inlined = self.inlined(self._document.by_id[id(original)], path)
            if key is None:
                schema[keyword] = inlined
            else:
                schema[keyword][key] = inlined
        match schema.get("allOf"):
            case [dict(only)]:
                del schema["allOf"]
                schema = _merged(schema, only)
        if "$ref" not in sub.schema:
            return schema
        target = self._document.target(sub)
        if not isinstance(target, Subschema) or target in path or len(path) > _MAX_NESTING:
            self.left_references = True
            return schema
        self._room.spend(len(msgspec.json.encode(target.schema)))
        del schema["$ref"]
        return _merged(schema, {k: v for k, v in self.inlined(target, path).items() if k not in _NAMES})


def _merged(outer: dict[str, Any], inner: dict[str, Any]) -> dict[str, Any]:
    """Returns one schema with the keywords of both."""
    clashing = {keyword for keyword in outer.keys() & inner.keys() if outer[keyword] != inner[keyword]}
    if not clashing <= _ANNOTATIONS:
        others = outer.get("allOf")
        return {**outer, "allOf": [inner, *(others if isinstance(others, list) else ())]}
    merged = inner | outer
    if "description" in clashing:
        merged["description"] = f"{outer['description']} {inner['description']}"
    return merged
