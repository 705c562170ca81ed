"""Reads the fields that the client APIs share: sampling, length, stops and the template's switches."""

from functools import cache
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from chatshim.api.body import Json, checked, is_set
from chatshim.api.constraints import CONSTRAINT_FIELDS, read_constraint
from chatshim.errors import BadRequest
from chatshim.request import Change, Request

MAX_STOPS = 4096
MAX_STOP_LENGTH = 4096
MAX_STOP_TEXT = 65_536
MAX_LOGPROBS = 20

LIMIT_FIELDS = ("n_predict", "max_completion_tokens", "max_output_tokens", "max_tokens")
BUDGET_FIELDS = ("reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget")
SAMPLING_FIELDS = frozenset(
    "temperature top_p top_k min_p typical_p seed logit_bias "  # noqa: SIM905
    "presence_penalty frequency_penalty repetition_penalty".split()
)
_NEUTRAL = {"best_of": 1, "modalities": ["text"]}
"""Values that ask for what every server does, whatever its flags."""
_BANNING_BIAS = -100
_SET_WHEN_EMPTY = frozenset({"prompt", "messages", "input", "json_schema", "guided_json"})

TopLogprobs = Annotated[int, Meta(ge=0, le=MAX_LOGPROBS)]
_Limit = Annotated[int, Meta(ge=-1, lt=2**31)]
_Probability = Annotated[float, Meta(ge=0, le=1)]
_Stop = Annotated[str, Meta(max_length=MAX_STOP_LENGTH)]


class StreamOptions(Struct, frozen=True):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _Thinking(Struct):
    """Anthropic's `thinking` object, which other vendors' chat APIs have adopted."""

    type: str | None = None
    budget_tokens: _Limit | None = None


class SharedFields(Struct):
    """The fields of every API. Each API adds its own in a subclass, and any other field is forwarded."""

    model: str = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[int, Meta(ge=1)] = 1
    max_completion_tokens: _Limit | None = None
    max_output_tokens: _Limit | None = None
    max_tokens: _Limit | None = None
    n_predict: _Limit | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=MAX_STOPS)] = ""
    include_stop_str_in_output: bool = False
    add_special_tokens: bool = True
    skip_special_tokens: bool = True
    chat_template_kwargs: Json = {}
    reasoning_effort: str | None = None
    enable_thinking: bool | None = None
    reasoning_budget_tokens: _Limit | None = None
    thinking_budget_tokens: _Limit | None = None
    thinking_token_budget: _Limit | None = None
    reasoning_budget_message: str = ""
    include_reasoning: bool = True

    temperature: Annotated[float, Meta(ge=0)] = 1
    top_p: _Probability = 1
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] = 0
    min_p: _Probability = 0
    typical_p: _Probability = 1
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] = -1
    logit_bias: dict[str, Annotated[float, Meta(ge=-100, le=100)]] = {}
    presence_penalty: float = 0
    frequency_penalty: float = 0
    repetition_penalty: Annotated[float, Meta(gt=0)] = 1
    stop_token_ids: list[int] = []


F = TypeVar("F", bound=SharedFields)


def read_fields(
    body: Json, kind: type[F], defaults: Json, default_limit: int | None = None
) -> tuple[F, Request]:
    """Returns an API's checked fields, and a Request that is filled in from the shared ones."""
    given = {
        name: value
        for name, value in body.items()
        if is_set(value) or (value is not None and name in _SET_WHEN_EMPTY)
    }
    given = flatten_thinking(given)
    _convert_llama_fields(given)
    if defaults:
        given = _with_defaults(given, flatten_thinking(defaults))
    fields = checked(given, kind)
    request = Request(
        model=fields.model,
        stream=fields.stream,
        n=fields.n,
        max_tokens=default_limit,
        include_stop=fields.include_stop_str_in_output,
        add_special_tokens=fields.add_special_tokens,
        skip_special_tokens=fields.skip_special_tokens,
        template_vars=fields.chat_template_kwargs,
        reasoning_effort=fields.reasoning_effort,
        enable_thinking=fields.enable_thinking,
        reasoning_budget_message=fields.reasoning_budget_message,
        include_reasoning=fields.include_reasoning,
    )
    if fields.stream_options.continuous_usage_stats:
        request.changes.append(Change.no_effect("continuous_usage_stats", "usage is sent once, at the end"))
    if fields.stop:
        stops = [fields.stop] if isinstance(fields.stop, str) else fields.stop
        request.stop = [stop for stop in dict.fromkeys(stops) if stop]
        if sum(map(len, request.stop)) > MAX_STOP_TEXT:
            message = f"'stop' holds more than {MAX_STOP_TEXT} characters in all."
            raise BadRequest(message, "stop", "invalid_value")
    for name in LIMIT_FIELDS:
        if name in given:
            if given[name] == 0 and default_limit is None:
                raise BadRequest(f"'{name}' must be at least 1.", name, "invalid_value")
            request.max_tokens = None if given[name] == -1 else given[name]
            break
    for name in BUDGET_FIELDS:
        if given.get(name, -1) != -1:
            request.reasoning_budget = given[name]
            break
    if not CONSTRAINT_FIELDS.isdisjoint(given):
        request.constraint = read_constraint(given)

    owned = _owned_by(kind)
    for name, value in given.items():
        if name not in owned and value != _NEUTRAL.get(name):
            (request.sampling if name in SAMPLING_FIELDS else request.extra)[name] = value
    return fields, request


@cache
def _owned_by(kind: type[SharedFields]) -> frozenset[str]:
    return CONSTRAINT_FIELDS.union(kind.__struct_fields__) - SAMPLING_FIELDS - {"stop_token_ids"}


def flatten_thinking(given: Json) -> Json:
    """Replaces `thinking` with the top-level fields that mean the same."""
    if "thinking" not in given:
        return given
    rest = dict(given)
    value = rest.pop("thinking")
    if isinstance(value, bool):
        return {"enable_thinking": value} | rest
    thinking = checked(value, _Thinking, "thinking")
    flat: Json = {"enable_thinking": thinking.type != "disabled"} if thinking.type else {}
    if thinking.budget_tokens is not None:
        flat["thinking_token_budget"] = thinking.budget_tokens
    return flat | rest


def _convert_llama_fields(given: Json) -> None:
    """Rewrites llama.cpp's own fields as OpenAI's. A malformed value stays, for the type check to name."""
    biases = given.get("logit_bias")
    if isinstance(biases, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in biases):
        biases = {str(token): bias for token, bias in biases}
    if isinstance(biases, dict):
        given["logit_bias"] = {key: _BANNING_BIAS if bias is False else bias for key, bias in biases.items()}
    if "n_cmpl" in given:
        given["n"] = given.pop("n_cmpl")
    if "messages" in given:
        if count := given.pop("n_probs", None):
            given["top_logprobs"] = count
        if given.get("n_predict") == 0:
            given["n_predict"] = 1  # Its web page sends 0 to fill the cache, and the server makes one token.


def _with_defaults(given: Json, defaults: Json) -> Json:
    """Adds the model's defaults, except those that the client has set under any name."""
    synonyms = (LIMIT_FIELDS, BUDGET_FIELDS, CONSTRAINT_FIELDS)
    overruled = {name for names in synonyms if given.keys() & names for name in names}
    if "reasoning_effort" in given or "reasoning" in given:
        overruled.add("enable_thinking")
    if "enable_thinking" in given and isinstance(variables := defaults.get("chat_template_kwargs"), dict):
        others = {name: value for name, value in variables.items() if name != "enable_thinking"}
        defaults = defaults | {"chat_template_kwargs": others}
    kept = {name: value for name, value in defaults.items() if name not in overruled and is_set(value)}
    return merged(kept, given)


def merged(under: Json, over: Json) -> Json:
    """Merges mappings at any depth. One with a `type`, such as a `tool_choice`, is a single value."""
    result = under | over
    for name, value in under.items():
        other = over.get(name)
        if not (isinstance(value, dict) and isinstance(other, dict)):
            continue
        if "type" not in other or name == "chat_template_kwargs":  # A variable may have any name.
            result[name] = merged(value, other)
    return result
