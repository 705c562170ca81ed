"""Schemas that would kill TGI, whose compiler follows a recursive `$ref` without end."""

import graphlib
import re
from typing import Any

import msgspec

from chatshim.backends.base import Json
from chatshim.errors import BadRequest
from chatshim.grammar import SchemaError, compile_schema
from chatshim.request import Change


def screen(body: Json) -> list[Change]:
    if isinstance(body.get("tools"), list) and _refers(body["tools"]):
        for tool in body["tools"]:
            _refuse_recursion(tool)
    changes = []
    for holder, param in ((body.get("parameters"), "grammar"), (body, "response_format")):
        form = holder.get(param) if isinstance(holder, dict) else None
        if holder and isinstance(form, dict) and form.get("type") != "regex" and _refers(form):
            holder[param] = {"type": "regex", "value": _as_regex(form, param)}
            changes.append(Change("crash-screen", f"The schema in '{param}' was compiled by chatshim."))
    return changes


def _refers(value: Any) -> bool:
    return b"$ref" in msgspec.json.encode(value)


def _as_regex(form: Json, param: str) -> str:
    try:
        value: Any = form.get("value")
        schema: Any = msgspec.json.decode(value) if isinstance(value, str) else value
        if form.get("type") == "json_schema" and isinstance(schema, dict):
            schema = schema.get("schema")
        return compile_schema(schema).grammar.regex
    except (SchemaError, ValueError, RecursionError) as error:
        raise BadRequest(f"'{param}' cannot be enforced: {error}", param, "invalid_schema") from None


def _refuse_recursion(tool: Any) -> None:
    """Refuses a tool in which some definition can reach itself."""
    function = tool.get("function") if isinstance(tool, dict) else None
    schema = function.get("parameters") if isinstance(function, dict) else None
    if not isinstance(schema, dict):
        return
    targets = {"#": schema}
    for section in ("$defs", "definitions"):
        if isinstance(schema.get(section), dict):
            targets |= {f"#/{section}/{name}": value for name, value in schema[section].items()}
    graph = {
        ref: re.findall(r'"\$ref":"([^"]*)"', msgspec.json.encode(value).decode())
        for ref, value in targets.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError:
        raise BadRequest(
            "A recursive tool schema would crash TGI's own chat route.", "tools", "invalid_schema"
        ) from None
