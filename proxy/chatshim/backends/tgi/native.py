"""TGI's own `/`, `/generate` and `/generate_stream` routes."""

from chatshim.backends.base import Backend
from chatshim.backends.http.client import Json
from chatshim.backends.native import NativeExchange, token_limit
from chatshim.errors import ApiError, BadRequest
from chatshim.plan import Plan, TextPrompt

_SAMPLERS = ("temperature", "top_k", "top_p", "typical_p")
"""With any of these, TGI samples even if `do_sample` is false."""


def wire_prompt(backend: Backend, prompt: TextPrompt) -> tuple[str, Json]:
    """Returns `inputs` and the parameters that it needs. The tokenizer's own BOS cannot be turned off."""
    if not backend.model_info.added_before:
        return prompt.text, {}
    if text := backend.after_bos(prompt).text:
        return text, {}
    # Empty inputs are refused, but truncation spares the added BOS.
    return prompt.text, {"truncate": 1}


def sampling_fields(given: Json) -> Json:
    """Drops the values that mean "off", which TGI refuses, and fields that would undo greedy decoding."""
    fields = dict(given)
    if fields.get("temperature") == 0 or fields.get("top_p") == 0:
        return {"temperature": 0} | {name: fields[name] for name in fields if name.endswith("_penalty")}
    if (seed := fields.pop("seed", -1)) != -1:
        fields["seed"] = seed % 2**64
    if fields.get("top_k", 1) < 1:
        del fields["top_k"]
    return {name: value for name, value in fields.items() if not (name.endswith("_p") and value in (0, 1))}


def with_plan(parameters: Json, plan: Plan) -> Json:
    """Returns `parameters` with a plan's sampling and forwarded fields, its limit and its grammar."""
    request, sampling = plan.request, sampling_fields(plan.request.sampling)
    parameters = parameters | request.extra | sampling
    if "temperature" in sampling:
        parameters["do_sample"] = sampling["temperature"] != 0
        if not parameters["do_sample"]:
            parameters = {name: value for name, value in parameters.items() if name not in _SAMPLERS}
    if request.max_tokens is not None:
        parameters["max_new_tokens"] = request.max_tokens
    if plan.grammar:
        parameters["grammar"] = {"type": "regex", "value": plan.grammar}
    return parameters


class Generate(NativeExchange):
    echo_key = b'"generated_text"'

    def __init__(self, backend: Backend, max_stops: int, path: str, body: Json) -> None:
        inputs = body.get("inputs")
        if not isinstance(inputs, str | None):
            raise BadRequest("'inputs' must be a string.", "inputs", "invalid_value")
        if not isinstance(body.get("parameters"), dict | None):
            raise BadRequest("'parameters' must be an object.", "parameters", "invalid_value")
        parameters = body.get("parameters") or {}
        self.max_tokens = token_limit(parameters.get("max_new_tokens"))
        full_text = parameters.get("return_full_text")
        self._echoes = path == "/" if full_text is None else full_text
        self._backend = backend
        self._max_stops = max_stops
        self._body = body
        self._given = self._sent = inputs or ""
        self.prompts = [self._given]

    async def build_request(self, plans: list[Plan]) -> Json:
        (plan,) = plans
        assert isinstance(plan.prompt, TextPrompt)
        self._sent, added = wire_prompt(self._backend, plan.prompt)
        body = {**self._body, "inputs": self._sent}
        # With no parameters at all, TGI samples; with any, it is greedy unless told otherwise.
        parameters = self._body.get("parameters")
        parameters = {"do_sample": True} if parameters is None else parameters
        stops = [stop for stop in plan.answer_stops + plan.stops if stop != self._backend.model_info.eos]
        if stops and isinstance(given := parameters.get("stop") or [], list):
            added["stop"] = [*given, *stops][: max(len(given), self._max_stops)]
        if plan.request.upstream_model:
            added["adapter_id"] = plan.request.upstream_model
        if (planned := with_plan(parameters, plan) | added) != parameters:
            body["parameters"] = planned
        return body

    def restore_prompt(self, payload: Json) -> None:
        details = payload.get("details") or {}
        for sequence in (payload, *(details.get("best_of_sequences") or ())):
            text = sequence.get("generated_text")
            if self._echoes and isinstance(text, str) and text.startswith(self._sent):
                sequence["generated_text"] = self._given + text[len(self._sent) :]

    def generated(self, payload: Json) -> tuple[int, str]:
        if isinstance(token := payload.get("token"), dict):
            return 0, str(token.get("text") or "")
        return 0, str(payload.get("generated_text") or "").removeprefix(self._sent if self._echoes else "")

    def expects_more(self, event: Json) -> bool:
        return "token" in event and event.get("generated_text") is None

    def error_event(self, error: ApiError) -> Json:
        return {"error": error.message, "error_type": "incomplete_generation"}
