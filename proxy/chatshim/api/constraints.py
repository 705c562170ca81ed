"""Reads the fields in which clients ask for JSON, a regex, a choice or a grammar."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from chatshim.api.body import Json, checked
from chatshim.api.complexity import check_nesting
from chatshim.errors import BadRequest
from chatshim.grammar.limits import MAX_DEPTH
from chatshim.request import Constraint

_ANY_OBJECT = {"type": "object"}
_ENVELOPE = frozenset({"name", "description", "strict", "schema"})
_FORMAT_KEYS = ("json_schema", "schema", "value", "regex")
_ENGINE_OPTIONS = frozenset(
    {"disable_fallback", "disable_any_whitespace", "disable_additional_properties", "whitespace_pattern"}
)
"""What vLLM's `structured_outputs` may hold beside a constraint."""


def _json(value: Any, param: str) -> Constraint:
    """Reads a schema that may be in OpenAI's envelope."""
    constraint = _schema(value, param)
    value = constraint.value
    is_envelope = isinstance(value, dict) and "schema" in value and value.keys() <= _ENVELOPE
    return _enveloped(value, param) if is_envelope else constraint


def _schema(value: Any, param: str) -> Constraint:
    if isinstance(value, str):
        try:
            value = msgspec.json.decode(value)
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"'{param}' is not valid JSON: {error}", param, "invalid_value") from None
        check_nesting(value, MAX_DEPTH)
    if not isinstance(value, (dict, bool)):
        raise BadRequest(f"'{param}' must be a JSON Schema.", param, "invalid_value")
    return Constraint("json", value, param)


def _enveloped(value: Any, param: str) -> Constraint:
    """Reads the schema in OpenAI's envelope. Taken for a schema itself, the envelope would allow anything."""
    envelope = checked(value, dict, param)
    constraint = _schema(envelope.get("schema"), f"{param}.schema")
    constraint.description = checked(envelope.get("description") or "", str, f"{param}.description")
    return constraint


def _regex(value: Any, param: str) -> Constraint:
    return Constraint("regex", checked(value, str, param), param)


def _choice(value: Any, param: str) -> Constraint:
    return Constraint("choice", checked(value, list[str], param), param)


def _grammar(value: Any, param: str) -> Constraint:
    if isinstance(value, dict):
        return _response_format(value, param)
    text = checked(value, str, param)
    return Constraint("gbnf" if "::=" in text else "lark", text, param)


def _response_format(value: Any, param: str) -> Constraint:
    """Reads OpenAI's `response_format`. llama.cpp has the schema beside the type, and TGI in `value`."""
    fields = checked(value, dict, param)
    kind = fields.get("type")
    key = next((key for key in _FORMAT_KEYS if fields.get(key) is not None), "")
    inner, place = fields.get(key), f"{param}.{key}"
    if kind == "regex" and key:
        return _regex(inner, place)
    if kind not in ("json", "json_object", "json_schema"):
        message = f"'{param}.type' must be text, json_object, json_schema or, with a 'value', regex."
        raise BadRequest(message, f"{param}.type", "unsupported_value")
    if kind == "json_schema" and not key:
        raise BadRequest(f"'{param}' has the type json_schema but no schema.", param, "invalid_value")
    if kind != "json_schema" and inner in (None, {}):
        return Constraint("json", _ANY_OBJECT, param)
    if key == "schema":
        return _enveloped(fields, param)
    return _enveloped(inner, place) if key == "json_schema" else _json(inner, place)


def _unsupported(value: Any, param: str) -> Constraint:
    message = f"'{param}' cannot be enforced; use a schema or a grammar."
    raise BadRequest(message, param, "unsupported_parameter")


_ReadConstraint = Callable[[Any, str], Constraint]
_KINDS: dict[str, _ReadConstraint] = {
    "json": _json,
    "regex": _regex,
    "choice": _choice,
    "grammar": _grammar,
    "json_object": lambda _, param: Constraint("json", _ANY_OBJECT, param),
    "structural_tag": _unsupported,
}
_FIELDS: dict[str, _ReadConstraint] = {
    "response_format": _response_format,
    "text.format": _response_format,
    "output_config.format": _response_format,
    "json_schema": _json,
    "grammar": _grammar,
    "ebnf": _grammar,
    "regex": _regex,
    "structural_tag": _unsupported,
    **{f"guided_{kind}": read for kind, read in _KINDS.items()},
}
CONSTRAINT_FIELDS = frozenset({*_FIELDS, "structured_outputs"})


def read_constraint(given: Json) -> Constraint | None:
    """Returns the one constraint that the fields ask for. Plain JSON mode gives way to a schema beside it."""
    found = list(_constraints(given))
    if any(one.kind == "json" and one.value is not _ANY_OBJECT for one in found):
        found = [one for one in found if one.value is not _ANY_OBJECT]
    for other in found[1:]:
        if (other.kind, other.value) != (found[0].kind, found[0].value):
            message = f"'{found[0].param}' and '{other.param}' ask for different things; send only one."
            raise BadRequest(message, other.param, "invalid_value")
    return found[0] if found else None


def _constraints(given: Json) -> Iterator[Constraint]:
    for name, read in _FIELDS.items():
        if (value := given.get(name)) is None:
            continue
        asks_for_text = read is _response_format and isinstance(value, dict) and value.get("type") == "text"
        if _is_constraint(value, read) and not asks_for_text:
            yield read(value, name)
    options = checked(given.get("structured_outputs", {}), dict, "structured_outputs")
    for kind, value in options.items():
        read = _KINDS.get(kind, _unsupported)
        if _is_constraint(value, read) and kind not in _ENGINE_OPTIONS and not kind.startswith("_"):
            yield read(value, f"structured_outputs.{kind}")


def _is_constraint(value: Any, read: _ReadConstraint) -> bool:
    """Whether a field is set. The schemas `{}` and `false` look unset, but constrain the reply."""
    return bool(value) or (read is _json and (value == {} or value is False))
