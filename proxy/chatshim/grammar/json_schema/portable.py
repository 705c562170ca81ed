"""Loosens a JSON Schema to the keywords that any server's own converter takes without harm."""

import re
from typing import Any
from urllib.parse import unquote

import msgspec

from chatshim.json_values import follow_pointer, json_pointer

MAX_SUBSCHEMAS = 1000
"""References are written out, which can multiply a schema. Subschemas past this many allow any value."""
MAX_DEPTH = 32
MAX_COUNT = 256
"""llama.cpp refuses a grammar that repeats something often, and nested counts multiply."""
MAX_INTEGER = 2**31 - 2
"""Old builds of llama.cpp wrap a larger bound round, which can put it on the wrong side of the other."""

_ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
    | {"$schema", "$id", "$comment", "$defs", "definitions", "discriminator"}
)
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_FORMATS = ("date", "time", "date-time", "uuid")
_ATOM = r"(?:[\w @:/,-]|\[[\w @:/,.+-]+\])(?:[*+?]|\{\d\d?(?:,\d{0,2})?\})?"
_PLAIN_PATTERN = re.compile(rf"\^(?:{_ATOM}){{1,20}}\$", re.ASCII)

Json = dict[str, Any]


def portable_schema(schema: Any) -> tuple[Json, tuple[str, ...]]:
    """Returns the loosened schema, and JSON Pointers to the keywords that it lacks."""
    loosener = _Loosener(schema)
    return loosener.loosen(schema, ("#",)), tuple(dict.fromkeys(loosener.dropped))


def is_plain_pattern(pattern: str) -> bool:
    """Whether a pattern is an anchored row of literals and classes, which llama.cpp is sure to convert."""
    try:
        return bool(_PLAIN_PATTERN.fullmatch(pattern) and re.compile(pattern))
    except re.error:
        return False


class _Loosener:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._count = 0
        self.dropped: list[str] = []

    def loosen(self, schema: Any, path: tuple[str, ...]) -> Json:
        """`path` has the pointer of each subschema on the way to this one, and last its own."""
        self._count += 1
        place = path[-1]
        is_too_large = self._count > MAX_SUBSCHEMAS or len(path) > MAX_DEPTH
        if not isinstance(schema, dict) or place in path[:-1] or is_too_large:
            self.dropped += [] if schema is True else [place]
            return {}
        rest = {key: value for key, value in schema.items() if key not in _ANNOTATIONS}
        kept = self._values(rest) or self._types(rest, path) or self._applicator(rest, path)
        self.dropped += (place + json_pointer(key) for key in rest)
        description = schema.get("description")
        return kept | {"description": description} if kept and isinstance(description, str) else kept

    # Each of the following removes from `rest` the keywords that its result enforces.

    def _values(self, rest: Json) -> Json:
        values = [rest["const"]] if "const" in rest else rest.get("enum")
        if not (isinstance(values, list) and values and _needs_no_escape(values)):
            return {}
        del rest["const" if "const" in rest else "enum"]
        if rest.get("type") == "string" and all(isinstance(value, str) for value in values):
            return {"type": rest.pop("type"), "enum": values}
        return {"enum": values}

    def _types(self, rest: Json, path: tuple[str, ...]) -> Json:
        given = rest.get("type", "object" if "properties" in rest else None)
        names = [name for name in _TYPES if name == given or (isinstance(given, list) and name in given)]
        has_branches = not rest.keys().isdisjoint(("$ref", "anyOf", "oneOf", "allOf"))
        if not names or (has_branches and "properties" not in rest):
            return {}
        rest.pop("type", None)
        options = [{"type": name, **self._keywords_of(name, rest, path)} for name in names]
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _keywords_of(self, name: str, rest: Json, path: tuple[str, ...]) -> Json:
        if name == "object":
            return self._object(rest, path)
        if name == "array":
            items = rest.pop("items") if "items" in rest and "prefixItems" not in rest else True
            counts = _bounds(rest, "minItems", "maxItems", 0, MAX_COUNT)
            return {"items": self.loosen(items, _inside(path, "items")), **counts}
        if name == "string":
            return _string(rest)
        return _bounds(rest, "minimum", "maximum", -MAX_INTEGER, MAX_INTEGER) if name == "integer" else {}

    def _object(self, rest: Json, path: tuple[str, ...]) -> Json:
        declared, required = rest.get("properties", {}), rest.get("required", [])
        if not (isinstance(declared, dict) and isinstance(required, list)):
            return {}
        declared = declared | {name: True for name in map(str, required) if name not in declared}
        if "" in declared or "patternProperties" in rest or not _needs_no_escape([*declared]):
            return {}
        others = rest.get("additionalProperties", True)
        kept: Json = {"additionalProperties": False} if others is False else {}
        if declared:
            kept["required"] = list(dict.fromkeys(map(str, required)))
            kept["properties"] = {
                name: self.loosen(value, _inside(path, "properties", name))
                for name, value in declared.items()
            }
        if isinstance(others, dict):
            kept["additionalProperties"] = self.loosen(others, _inside(path, "additionalProperties"))
        for key in ("properties", "required", "additionalProperties"):
            rest.pop(key, None)
        return kept

    def _applicator(self, rest: Json, path: tuple[str, ...]) -> Json:
        if isinstance(reference := rest.get("$ref"), str) and reference.partition("/")[0] == "#":
            try:
                target = follow_pointer(self._root, unquote(reference))[-1]
            except LookupError:
                return {}
            del rest["$ref"]
            return self.loosen(target, (*path, unquote(reference)))
        for key in ("anyOf", "oneOf", "allOf"):
            if isinstance(branches := rest.get(key), list) and branches:
                usable = branches[:1] if key == "allOf" else branches
                if key == "anyOf" or len(branches) == 1:
                    del rest[key]
                options = [self.loosen(one, _inside(path, key, at)) for at, one in enumerate(usable)]
                return options[0] if len(options) == 1 else {"anyOf": options}
        return {}


def _inside(path: tuple[str, ...], *keys: object) -> tuple[str, ...]:
    return (*path, path[-1] + json_pointer(*keys))


def _string(rest: Json) -> Json:
    """Keeps only one kind of limit, since llama.cpp would drop the others."""
    if isinstance(pattern := rest.get("pattern"), str):
        pattern = pattern.replace(r"\d", "[0-9]")
        if is_plain_pattern(pattern):
            del rest["pattern"]
            return {"pattern": pattern}
    if rest.get("format") in _FORMATS:
        return {"format": rest["format"]}  # It stays in `rest`, since the server's rule allows 31 February.
    return _bounds(rest, "minLength", "maxLength", 0, MAX_COUNT)


def _bounds(rest: Json, lower: str, upper: str, least: int, most: int) -> Json:
    kept = {
        key: rest[key] for key in (lower, upper) if type(rest.get(key)) is int and least <= rest[key] <= most
    }
    if kept.get(lower, least) > kept.get(upper, most):
        return {}
    return {key: rest.pop(key) for key in kept}


def _needs_no_escape(values: list[Any]) -> bool:
    """llama.cpp copies a literal's backslashes into its grammar as they stand, which can break that."""
    return b"\\" not in msgspec.json.encode(values)
