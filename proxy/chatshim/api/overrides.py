"""Applies a model's `overrides` and `max_output_tokens` to a request in any API.

An override works in two steps. Every way in which a client can say the same thing is removed from the body,
and the override then fills the gap as a default would.
"""

from collections.abc import Callable, Set

from chatshim.api.body import Json
from chatshim.api.codec import Codec
from chatshim.api.constraints import CONSTRAINT_FIELDS
from chatshim.api.fields import (
    BUDGET_FIELDS,
    LIMIT_FIELDS,
    SharedFields,
    flatten_thinking,
    merged,
    read_fields,
)
from chatshim.config import ModelConfig
from chatshim.parsers import SWITCH_VARIABLES
from chatshim.request import Change, Request

_VARIABLES = "chat_template_kwargs"
_SWITCHES = frozenset(
    {"enable_thinking", "reasoning_effort", "thinking", "reasoning", "output_config.effort"}
    | {f"{_VARIABLES}.{name}" for name in SWITCH_VARIABLES}
)
_BUDGETS = frozenset({*BUDGET_FIELDS, "thinking.budget_tokens", f"{_VARIABLES}.thinking_budget"})
_SYNONYMS = (
    _SWITCHES - _BUDGETS,
    _BUDGETS,
    {*LIMIT_FIELDS, "max_new_tokens"},
    {*CONSTRAINT_FIELDS, "output_format"},
    {"stop", "stop_sequences"},
    {"n", "n_cmpl", "best_of"},
    {"repetition_penalty", "repeat_penalty"},
    {"logprobs", "top_logprobs", "n_probs", "top_n_tokens"},
    {"tool_choice", "function_call"},
    {"parallel_tool_calls", "tool_choice.disable_parallel_tool_use"},
)
"""The fields that say the same thing, in any API. A dot leads into a mapping."""


def decode_for(config: ModelConfig, decode: Callable[[Json, Json], Codec], body: Json) -> Codec:
    """Decodes a body under the model's `defaults`, `overrides` and `max_output_tokens`."""
    defaults = config.defaults
    if config.overrides:
        overrides = _flattened(config.overrides)
        body = without_overridden(body, config)
        defaults = merged(_without(flatten_thinking(defaults), _spellings(overrides)), overrides)
    codec = decode(body, defaults)
    _record_and_cap(codec.request, config)
    return codec


def native_request(config: ModelConfig, max_tokens: int | None) -> Request:
    """Returns what the model's settings add to a native request, whose own limit is `max_tokens`."""
    request = Request()
    if config.overrides:
        _, request = read_fields({}, SharedFields, _flattened(config.overrides))
    if config.max_output_tokens and request.max_tokens is None:
        request.max_tokens = max_tokens
    _record_and_cap(request, config)
    return request


def without_overridden(body: Json, config: ModelConfig) -> Json:
    """Returns a client's fields without those that the model overrides, however they are spelled."""
    paths = _spellings(_flattened(config.overrides))
    # A client's budget could end the reasoning that an override turns on.
    paths |= _BUDGETS if "enable_thinking" in paths else set()
    # TGI's own routes have their fields under `parameters`.
    return _without(body, paths | {f"parameters.{path}" for path in paths})


def _record_and_cap(request: Request, config: ModelConfig) -> None:
    for name in config.overrides:
        request.changes.append(Change("overrides", f"'{name}' was set by the model's config."))
    if (cap := config.max_output_tokens) and (request.max_tokens is None or request.max_tokens > cap):
        request.max_tokens = cap
        request.changes.append(Change("max-output-tokens", f"The reply is limited to {cap} tokens."))


def _flattened(overrides: Json) -> Json:
    """Returns the overrides with `thinking` and `reasoning` as the fields that every API reads."""
    flat = dict(flatten_thinking(overrides))
    if isinstance(reasoning := flat.get("reasoning"), dict) and "effort" in reasoning:
        flat["reasoning_effort"] = flat.pop("reasoning")["effort"]
    return flat


def _spellings(overrides: Json) -> set[str]:
    """Returns the overridden fields and their synonyms. Template variables are overridden one by one."""
    paths = set(overrides)
    if variables := overrides.get(_VARIABLES):
        paths = (paths - {_VARIABLES}) | {f"{_VARIABLES}.{name}" for name in variables}
    paths = paths.union(*(names for names in _SYNONYMS if not paths.isdisjoint(names)))
    return {path.lower() for path in paths}


def _without(fields: Json, paths: Set[str]) -> Json:
    """Returns a copy without the given paths, in any case, since servers written in Go ignore case."""
    kept = {name: value for name, value in fields.items() if name.lower() not in paths}
    for outer, _, inner in (path.partition(".") for path in paths):
        if inner and isinstance(kept.get(outer), dict):
            kept[outer] = _without(kept[outer], {inner})
    return kept
