"""What a tool's schema says about the type of each argument. The schema may be any JSON at all."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

_KINDS: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}


def properties_of(schema: dict[str, Any]) -> dict[str, Any]:
    """The schemas of an object's properties, from all its branches."""
    found: dict[str, list[Any]] = {}
    for branch in _branches(schema, schema):
        if isinstance(properties := branch.get("properties"), dict):
            for key, value in properties.items():
                found.setdefault(key, []).append(value)
    return {key: {"anyOf": values} for key, values in found.items()}


def undeclared_of(schema: dict[str, Any]) -> dict[str, Any]:
    """What an object allows under the keys that its properties do not name."""
    found: list[Any] = []
    for branch in _branches(schema, schema):
        found.append(branch.get("additionalProperties"))
        if isinstance(patterns := branch.get("patternProperties"), dict):
            found += patterns.values()
    return {"anyOf": found}


def kinds_of(schema: object, root: dict[str, Any]) -> tuple[set[str], list[object]]:
    """The JSON types that a schema names, which are all of them if it names none; and the values it lists."""
    kinds, listed = set[str](), list[object]()
    for branch in _branches(schema, root):
        values = [branch["const"]] if "const" in branch else branch.get("enum")
        if isinstance(values, list):
            kinds.update(_KINDS[type(value)] for value in values)
            listed += values
        else:
            named = branch.get("type")
            kinds.update(k for k in _KINDS.values() if k in (named if isinstance(named, list) else [named]))
    return kinds or set(_KINDS.values()), listed


def _branches(schema: object, root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The schema, and all that it combines or refers to, each once."""
    pending, seen = [schema], set()
    while pending:
        branch = pending.pop()
        if not isinstance(branch, dict) or id(branch) in seen:
            continue
        seen.add(id(branch))
        yield branch
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(branch.get(keyword), list):
                pending += branch[keyword]
        if isinstance(reference := branch.get("$ref"), str):
            pending.append(_resolve(reference, root))


def _resolve(reference: str, root: object) -> object:
    for step in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = {str(index): item for index, item in enumerate(root)}
        root = root.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(root, dict) else None
    return root
