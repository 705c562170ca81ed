"""What TGI's router accepts: the types of its requests, and its validation rules."""

import json
from typing import Annotated, Any, Literal

import jsonschema_rs
from msgspec import Meta, Struct, field
from outlines_core.json_schema import STRING_INNER, build_regex_from_schema

from tests.servers.openapi import references
from tests.servers.script import Error

Count = Annotated[int, Meta(ge=0, lt=2**32)]
Seed = Annotated[int, Meta(ge=0)]
# The revision of outlines-core that TGI pins allows no escapes but these two.
PINNED_STRING_INNER = r'([^"\\\x00-\x1F\x7F-\x9F]|\\["\\])'


class Grammar(Struct):
    type: Literal["json", "json_object", "json_schema", "regex"]
    value: Any


class Parameters(Struct):
    best_of: Count | None = None
    temperature: float | None = None
    repetition_penalty: float | None = None
    frequency_penalty: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    typical_p: float | None = None
    do_sample: bool = False
    max_new_tokens: Count | None = None
    return_full_text: bool | None = None
    stop: list[str] = []
    truncate: Count | None = None
    watermark: bool = False
    details: bool = False
    decoder_input_details: bool = False
    seed: Seed | None = None
    top_n_tokens: Count | None = None
    grammar: Grammar | None = None
    adapter_id: str | None = None

    @property
    def samples(self):
        narrowed = (self.top_k, self.top_p, self.typical_p) != (None, None, None)
        return self.do_sample or narrowed or self.temperature not in (None, 1)


class GenerateRequest(Struct):
    inputs: str
    parameters: Parameters = field(default_factory=lambda: Parameters(do_sample=True))
    stream: bool = False


class OpenAiRequest(Struct, kw_only=True):
    model: str | None = None
    max_tokens: Count | None = None
    temperature: float | None = None
    top_p: float | None = None
    frequency_penalty: float | None = None
    seed: Seed | None = None
    stop: list[str] | None = None
    stream: bool = False

    def parameters(self, **own):
        shared = {"top_p": self.top_p, "frequency_penalty": self.frequency_penalty, "seed": self.seed}
        sampling = {"temperature": self.temperature or None, "do_sample": self.temperature != 0}
        return Parameters(
            **{"max_new_tokens": self.max_tokens, "stop": self.stop or []} | shared | sampling | own
        )


class CompletionRequest(OpenAiRequest):
    prompt: str | Annotated[list[str], Meta(min_length=1)]
    repetition_penalty: float | None = None
    suffix: str | None = None


class Part(Struct):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: dict = {}


class Message(Struct):
    role: str
    content: str | list[Part] | None = None
    tool_calls: list[dict] | None = None

    def __post_init__(self):
        if self.content is None and self.tool_calls is None:
            raise ValueError("data did not match any variant of untagged enum MessageBody")

    @property
    def text(self):
        if isinstance(self.content, list):
            return "".join(
                part.text if part.type == "text" else f"![]({part.image_url['url']})" for part in self.content
            )
        return json.dumps(self.tool_calls) if self.content is None else self.content


class ChatRequest(OpenAiRequest):
    messages: list[Message]
    max_completion_tokens: Count | None = None
    logit_bias: list[float] | None = None
    logprobs: bool | None = None
    top_logprobs: Count | None = None
    n: Count | None = None
    presence_penalty: float | None = None
    response_format: Grammar | None = None
    stream_options: dict = {}
    tools: list[dict] | None = None
    tool_choice: str | dict | None = None


def invalid(message):
    return Error(f"Input validation error: {message}", 422)


def validate(inputs, given, info, stream):
    def outside(value, low, high=float("inf")):
        return value is not None and not low < value < high

    several = (given.best_of or 1) > 1
    limit, stops = info["max_input_tokens"], info["max_stop_sequences"]
    rules = {
        "`best_of` != 1 is not supported when streaming tokens": several and stream,
        "`decoder_input_details` == true is not supported when streaming tokens": stream
        and given.decoder_input_details,
        f"`best_of` must be > 0 and <= {info['max_best_of']}": (given.best_of or 1) > info["max_best_of"],
        "you must use sampling when `best_of` is > 1": several and not given.samples,
        "`seed` must not be set when `best_of` > 1": several and given.seed is not None,
        "`temperature` must be strictly positive": outside(given.temperature, 0),
        "`repetition_penalty` must be strictly positive": outside(given.repetition_penalty, 0),
        "`frequency_penalty` must be >= -2.0 and <= 2.0": abs(given.frequency_penalty or 0) > 2,
        "`top_p` must be > 0.0 and < 1.0": outside(given.top_p, 0, 1),
        "`typical_p` must be > 0.0 and < 1.0": outside(given.typical_p, 0, 1),
        "`top_k` must be strictly positive": outside(given.top_k, 0),
        "`max_new_tokens` must be strictly positive": outside(given.max_new_tokens, 0),
        f"`stop` supports up to {stops} stop sequences. Given: {len(given.stop)}": len(given.stop) > stops,
        f"`top_n_tokens` must be >= 0 and <= 5. Given: {given.top_n_tokens}": (given.top_n_tokens or 0) > 5,
        "`inputs` cannot be empty": not inputs,
        f"`truncate` must be strictly positive and less than {limit}": outside(given.truncate, 0, limit + 1),
    }
    for message in filter(rules.get, rules):
        raise invalid(message)


def is_recursive(schema, node, seen=()):
    for target in references(node):
        found = schema
        for key in target.split("/")[1:]:
            found = found.get(key, {})
        if target in seen or is_recursive(schema, found, (*seen, target)):
            return True
    return False


def has_type_list(node):
    if isinstance(node, dict):
        return isinstance(node.get("type"), list) or any(map(has_type_list, node.values()))
    return isinstance(node, list) and any(map(has_type_list, node))


def grammar_regex(grammar):
    """The pattern that binds the output. Raises RecursionError where the router would crash."""
    if grammar.type == "regex":
        return grammar.value
    try:
        schema = grammar.value["schema"] if grammar.type == "json_schema" else grammar.value
        schema = json.loads(schema) if isinstance(schema, str) else schema
        jsonschema_rs.meta.validate(schema)
        if not isinstance(schema, dict) or "properties" not in schema:
            raise ValueError("Grammar must have a 'properties' field")
        if has_type_list(schema):
            raise ValueError("'type' must be a string")
        if is_recursive(schema, schema):
            raise RecursionError
        return build_regex_from_schema(json.dumps(schema)).replace(STRING_INNER, PINNED_STRING_INNER)
    except (KeyError, TypeError, ValueError) as error:
        raise invalid(f"grammar is not valid: {error}") from error
