"""Requests that would kill llama.cpp's server, or whose grammar it would drop in silence."""

import math
from collections.abc import Iterator
from typing import Any

from chatshim.backends.base import Json
from chatshim.errors import BadRequest
from chatshim.grammar import SchemaError, compile_schema
from chatshim.request import Change

STRONGEST_BAN = -100

# From these fields the server builds a grammar of its own.
_SCHEMA_FIELDS = ("tools", "functions", "response_format", "output_config", "output_format", "text")
_BOUNDS = (("minItems", "maxItems"), ("minLength", "maxLength"))


def screen(body: Json) -> list[Change]:
    """For a body that the client wrote in the server's own dialect."""
    changes: list[Change] = []
    # To the server null is a value: a null schema forces JSON, and a null grammar lifts a schema.
    grammar, schema = body.pop("grammar", None), body.pop("json_schema", None)
    param = "grammar" if grammar else "json_schema"
    try:
        if grammar and not isinstance(grammar, str):
            raise SchemaError("it must be a string")
        if grammar or schema is not None:
            from chatshim.grammar import compile_gbnf

            compiled = compile_gbnf(grammar) if grammar else compile_schema(schema)
            body["grammar"] = compiled.grammar.gbnf
            changes = [Change("grammar", f"'{param}' was compiled by chatshim.")]
            changes += [Change("relaxed", place) for place in compiled.relaxed]
    except SchemaError as error:
        raise BadRequest(f"'{param}' cannot be enforced: {error}", param, "invalid_schema") from None
    return changes + defuse(body)


def defuse(body: Json) -> list[Change]:
    """For any body, once its `grammar` is known to be sound."""
    if body.get("grammar_lazy"):
        message = "A lazy grammar can kill llama.cpp's server. Write the free text into an ordinary grammar."
        raise BadRequest(message, "grammar_lazy", "unsupported_parameter")
    holders = [field for field in _SCHEMA_FIELDS if body.get(field)]
    if not holders and "grammar" not in body:
        return []
    changes: list[Change] = []
    for field in holders:
        body[field] = _harmless(body[field], field, changes)
    if body.pop("ignore_eos", None):
        changes.append(
            Change("crash-screen", "'ignore_eos' was dropped, since a grammar must be able to end.")
        )
    if any(map(_bans, _biases(body.get("logit_bias")))):
        body["logit_bias"] = _softened(body["logit_bias"])
        changes.append(Change("crash-screen", "Bans in 'logit_bias' became -100, so that a grammar can end."))
    return changes


def _biases(given: Any) -> Iterator[Any]:
    if isinstance(given, dict):
        yield from given.values()
    elif isinstance(given, list):
        yield from (pair[1] for pair in given if isinstance(pair, list) and len(pair) == 2)


def _bans(bias: Any) -> bool:
    return bias is False or (isinstance(bias, (int, float)) and bias < STRONGEST_BAN)


def _softened(given: Any) -> list[list[Any]]:
    if isinstance(given, dict):
        given = [[int(token) if token.isdecimal() else token, bias] for token, bias in given.items()]
    pairs = [pair for pair in given if isinstance(pair, list) and len(pair) == 2]
    return [[token, STRONGEST_BAN if _bans(bias) else bias] for token, bias in pairs]


def _harmless(value: Any, param: str, changes: list[Change]) -> Any:
    """A copy without the patterns that the server's converter dies on, or drops the whole grammar for."""
    if isinstance(value, list):
        return [_harmless(item, param, changes) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_empty_range(value):
        raise BadRequest(
            f"A schema in '{param}' has a lower bound above its upper one.", param, "invalid_schema"
        )
    copy = {key: _harmless(item, param, changes) for key, item in value.items()}
    pattern = copy.get("pattern")
    if isinstance(pattern, str) and ("(?" in pattern or "\\" in pattern):
        del copy["pattern"]
        changes.append(
            Change("crash-screen", f"A pattern in '{param}' that llama.cpp cannot read was removed.")
        )
    return copy


def _is_empty_range(schema: Json) -> bool:
    def bound(key: str, default: float) -> float:
        value = schema.get(key)
        return value if isinstance(value, (int, float)) else default

    kind = schema.get("type")
    step = 1 if kind == "integer" or (isinstance(kind, list) and "integer" in kind) else 0
    low = max(bound("minimum", -math.inf), bound("exclusiveMinimum", -math.inf) + step)
    high = min(bound("maximum", math.inf), bound("exclusiveMaximum", math.inf) - step)
    return low > high or any(bound(least, 0) > bound(most, math.inf) for least, most in _BOUNDS)
