"""Schemas that would kill TGI, whose compiler follows a recursive `$ref` without end."""

import graphlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from chatshim.backends.http.client import Json
from chatshim.errors import BadRequest
from chatshim.grammar import SchemaError, compile_schema
from chatshim.request import Change


def sanitize_request(body: Json) -> list[Change]:
    changes = []
    for one in (body, *_objects(body.get("instances"))):  # `/vertex` takes a list of requests.
        for tool in _objects(one.get("tools")):
            _refuse_recursion(tool.get("function"))
        changes += _compile(one, "response_format")
        if isinstance(one.get("parameters"), dict):
            changes += _compile(one["parameters"], "grammar")
    return changes


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _references(schema: Any) -> Iterator[str]:
    pending = [schema]
    for value in pending:
        if isinstance(value, dict):
            if isinstance(value.get("$ref"), str):
                yield value["$ref"]
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _compile(holder: Json, param: str) -> list[Change]:
    """Replaces a schema that holds a reference by its regex."""
    form = holder.get(param)
    if not isinstance(form, dict) or form.get("type") == "regex":
        return []
    try:
        value = form.get("value")
        schema: Any = msgspec.json.decode(value) if isinstance(value, str) else value
        if form.get("type") == "json_schema" and isinstance(schema, dict):
            schema = schema.get("schema")
        if next(_references(schema), None) is None:
            return []
        compiled = compile_schema(schema)
        holder[param] = {"type": "regex", "value": compiled.grammar.regex}
    except (SchemaError, msgspec.DecodeError, RecursionError) as error:
        raise BadRequest(f"'{param}' cannot be enforced: {error}", param, "invalid_schema") from None
    relaxed = [Change("relaxed", place) for place in compiled.relaxed]
    return [Change("crash-screen", f"The schema in '{param}' was compiled by chatshim."), *relaxed]


def _refuse_recursion(function: Any) -> None:
    """Refuses a tool in which some reference leads back to itself."""
    schema = (function.get("parameters") or function.get("arguments")) if isinstance(function, dict) else None
    paths = {_path(reference) for reference in _references(schema)}
    graph = {path: set(map(_path, _references(_at(path, schema)))) for path in paths}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError:
        message = "A recursive tool schema would crash TGI's own chat route."
        raise BadRequest(message, "tools", "invalid_schema") from None


def _path(reference: str) -> tuple[str, ...]:
    steps = filter(None, unquote(reference.partition("#")[2]).split("/"))
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in steps)


def _at(path: tuple[str, ...], schema: Any) -> Any:
    for step in path:
        if isinstance(schema, list):
            schema = {str(place): item for place, item in enumerate(schema)}
        schema = schema.get(step) if isinstance(schema, dict) else None
    return schema
