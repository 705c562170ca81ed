"""Turns pydantic's validation errors into messages that tell the operator what to change."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple, get_args

from pydantic_core import ErrorDetails

from chatshim.config.schema import Config, JsonPolicy, Limits, ModelConfig, NamedKey, Section
from chatshim.config.yaml_tree import Key

SECTIONS: dict[str, type[Section]] = {
    "the top level": Config,
    "`models.NAME`": ModelConfig,
    "`models.NAME.json`": JsonPolicy,
    "`limits`": Limits,
    "a named key in `api_keys`": NamedKey,
}

_UPSTREAM = "upstream: http://127.0.0.1:8080"
_MODELS = f"models: {{NAME: {{{_UPSTREAM}}}}}"
_REQUEST_FIELDS = ("temperature", "top_p", "top_k", "min_p", "max_tokens", "stop", "seed", "reasoning_effort")
_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "string": "text (in quotes, if it starts with [ or {)",
    "list": "a value or a list of them",
    "dict": "indented `key: value` lines",
    "model": "indented `key: value` lines",
}


class ConfigIssue(NamedTuple):
    key: Key
    message: str


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that proposes the closest known word, or else lists them all."""
    choices = list(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."


def describe(error: ErrorDetails) -> ConfigIssue:
    key, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        message = f"unknown key. {_key_advice(key)}"
    elif kind == "missing" and key[0] == "api_keys":
        message = "missing. A named key needs both `name` and `key`."
    elif kind == "missing":
        message = f"missing. Add `{_UPSTREAM if key[1:] else _MODELS}`."
    elif kind == "literal_error":
        choices = get_args(_section(key).model_fields[str(key[-1])].annotation)
        message = f"{error['input']!r} is not a choice. {suggestion(str(error['input']), choices)}"
    elif kind == "value_error":
        message = str(error["ctx"]["error"])
    elif kind.endswith("too_short") or error["input"] is None:
        message = "it is empty. Give it a value or remove it."
    elif key[0] == "models" and len(key) <= 2:
        message = f"each model needs a name, with its keys under that: `{_MODELS}`."
    elif expected := _EXPECTED.get(kind.partition("_")[0]):
        message = f"expected {expected}."
    else:
        message = f"{error['msg'].replace('Input should', 'it must')}, not {error['input']}."
    return ConfigIssue(key, message)


def _section(key: Key) -> type[Section]:
    if len(key) == 1:
        return Config
    if key[0] == "limits":
        return Limits
    if key[0] == "api_keys":
        return NamedKey
    return ModelConfig if len(key) == 3 else JsonPolicy


def _key_advice(key: Key) -> str:
    name = str(key[-1])
    if not name.isprintable():
        return f"It holds an invisible character: {name!r}. Indent with plain spaces."
    if name in _REQUEST_FIELDS:
        return "A request's field belongs under `models.NAME.defaults`."
    for title, section in SECTIONS.items():
        if name in section.names() and section is not NamedKey:
            return f"It belongs under {title}: check its indentation."
    return suggestion(name, _section(key).names())
