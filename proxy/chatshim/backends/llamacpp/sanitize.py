"""Repairs or refuses requests that would crash llama.cpp, or whose grammar it would silently drop."""

import math
import re
from typing import Any

import msgspec

from chatshim.backends.http.client import Json
from chatshim.errors import BadRequest
from chatshim.grammar import SchemaError, compile_gbnf, compile_schema, is_plain_pattern
from chatshim.request import Change

STRONGEST_BIAS = 100
LARGEST_COUNT = 1999
"""A grammar that repeats anything more often is dropped."""
LARGEST_INTEGER = 2**31 - 2
"""Old builds wrap a larger bound round, which can put it on the wrong side of the other."""

# From these fields the server builds a grammar of its own.
_SCHEMA_FIELDS = ("tools", "functions", "response_format", "output_config", "output_format", "text")
_COUNTS = (("minItems", "maxItems"), ("minLength", "maxLength"))
_RANGES = {
    **{key: (0, LARGEST_COUNT) for pair in _COUNTS for key in pair},
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (-LARGEST_INTEGER, LARGEST_INTEGER)
    ),
}


def sanitize_request(body: Json) -> list[Change]:
    """Sanitizes a body that a client wrote for the server, and compiles its grammar or schema."""
    # To the server null is a value: a null schema forces JSON, and a null grammar lifts a schema.
    grammar, schema = body.pop("grammar", None), body.pop("json_schema", None)
    if not grammar and schema is None:
        return defuse(body)
    param = "grammar" if grammar else "json_schema"
    if body.get("ignore_eos"):  # The latest builds refuse this too, and earlier ones die of it.
        message = f"'ignore_eos' cannot be used beside '{param}', since a grammar must be able to end."
        raise BadRequest(message, "ignore_eos", "unsupported_parameter")
    try:
        compiled = compile_gbnf(grammar) if grammar else compile_schema(schema)
    except SchemaError as error:
        raise BadRequest(f"'{param}' cannot be enforced: {error}", param, "invalid_schema") from None
    body["grammar"] = compiled.grammar.gbnf
    relaxed = [Change("relaxed", place) for place in compiled.relaxed]
    return [Change("grammar", f"'{param}' was compiled by chatshim."), *relaxed, *defuse(body)]


def defuse(body: Json) -> list[Change]:
    """Removes what would crash the server from a body whose `grammar` is known to be sound."""
    schema_fields = [field for field in _SCHEMA_FIELDS if body.get(field)]
    if not schema_fields and "grammar" not in body:
        return []
    if body.get("grammar_lazy"):
        message = "A lazy grammar can kill llama.cpp's server. Write the free text into an ordinary grammar."
        raise BadRequest(message, "grammar_lazy", "unsupported_parameter")
    details: list[str] = []
    for field in schema_fields:
        body[field] = _convertible(body[field], field, details)
    if body.pop("ignore_eos", None):
        details.append("'ignore_eos' was dropped, since a grammar must be able to end.")
    biases = bias_pairs(body.get("logit_bias"))
    if any(_bounded(bias) is not bias for _, bias in biases):
        body["logit_bias"] = [[token, _bounded(bias)] for token, bias in biases]
        details.append(f"'logit_bias' was held within ±{STRONGEST_BIAS}, so that a grammar can end.")
    return [Change("crash-screen", detail) for detail in dict.fromkeys(details)]


def bias_pairs(biases: Any) -> list[list[Any]]:
    """Returns `logit_bias` as pairs of a token id or a text and its bias, the form that every build reads."""
    if isinstance(biases, dict):
        return [[int(key) if re.fullmatch("[0-9]{1,9}", key) else key, bias] for key, bias in biases.items()]
    listed = biases if isinstance(biases, list) else []
    return [pair for pair in listed if isinstance(pair, list) and len(pair) == 2]


def _bounded(bias: Any) -> Any:
    if bias is False:
        return -STRONGEST_BIAS
    return max(min(bias, STRONGEST_BIAS), -STRONGEST_BIAS) if _is_number(bias) else bias


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _convertible(value: Any, param: str, details: list[str]) -> Any:
    """Returns a copy in which keywords that the server cannot convert are moved into the description."""
    if isinstance(value, list):
        return [_convertible(item, param, details) for item in value]
    if not isinstance(value, dict):
        return value
    moved = {key: item for key, item in value.items() if _is_unreadable(key, item)}
    copy = {key: _convertible(item, param, details) for key, item in value.items() if key not in moved}
    if _is_empty_range(copy):
        message = f"A schema in '{param}' has a lower bound above its upper one."
        raise BadRequest(message, param, "invalid_schema")
    if moved:
        copy["description"] = f"{copy.get('description') or ''} {msgspec.json.encode(moved).decode()}".strip()
        details += (f"A '{key}' in '{param}' that llama.cpp cannot read is only described." for key in moved)
    return copy


def _is_unreadable(key: str, value: Any) -> bool:
    if key == "pattern" and isinstance(value, str):
        return not is_plain_pattern(value)
    if key in _RANGES and isinstance(value, (int, float)):
        low, high = _RANGES[key]
        return isinstance(value, bool) or not low <= value <= high
    return False


def _is_empty_range(schema: Json) -> bool:
    """Returns whether a lower bound exceeds its upper one, once truncated as the server does."""
    numbers = {key: math.trunc(schema[key]) for key in _RANGES if _is_number(schema.get(key))}
    kind = schema.get("type")
    if kind == "integer" or (isinstance(kind, list) and "integer" in kind):
        low = numbers.get("minimum", numbers.get("exclusiveMinimum", -math.inf) + 1)
        if low > numbers.get("maximum", numbers.get("exclusiveMaximum", math.inf) - 1):
            return True
    return any(numbers.get(least, 0) > numbers.get(most, math.inf) for least, most in _COUNTS)
