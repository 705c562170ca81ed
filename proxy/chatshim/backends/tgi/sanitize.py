"""Rewrites or refuses schemas that would crash TGI, which follows a recursive `$ref` without end."""

import graphlib
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import msgspec

from chatshim.backends.http.client import Json
from chatshim.errors import BadRequest
from chatshim.grammar import SchemaError, compile_schema
from chatshim.json_values import follow_pointer, json_members
from chatshim.request import Change


def sanitize_request(body: Json) -> list[Change]:
    changes = []
    for request in (body, *_objects(body.get("instances"))):  # `/vertex` takes a list of requests.
        for tool in _objects(request.get("tools")):
            _refuse_recursion(tool.get("function"))
        changes += _compile(request, "response_format")
        if isinstance(request.get("parameters"), dict):
            changes += _compile(request["parameters"], "grammar")
    return changes


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _references(schema: Any) -> set[str]:
    """Returns the JSON Pointer of each `$ref` in a schema, without empty steps."""
    refs = [value for key, value in json_members(schema) if key == "$ref" and isinstance(value, str)]
    return {"/".join(["", *filter(None, unquote(ref.partition("#")[2]).split("/"))]) for ref in refs}


def _compile(holder: Json, param: str) -> list[Change]:
    """Replaces a schema that holds a reference by its regex."""
    constraint = holder.get(param)
    if not isinstance(constraint, dict) or constraint.get("type") == "regex":
        return []
    try:
        value = constraint.get("value")
        schema: Any = msgspec.json.decode(value) if isinstance(value, str) else value
        if constraint.get("type") == "json_schema" and isinstance(schema, dict):
            schema = schema.get("schema")
        if not _references(schema):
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
    graph = {}
    for pointer in _references(schema):
        with suppress(LookupError):
            graph[pointer] = _references(follow_pointer(schema, pointer)[-1])
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError:
        message = "A recursive tool schema would crash TGI's own chat route."
        raise BadRequest(message, "tools", "invalid_schema") from None
