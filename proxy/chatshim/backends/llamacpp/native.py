"""The prompts and sampling fields that llama.cpp's `/completion` takes, from chatshim and from a client."""

from itertools import takewhile
from typing import Any

from msgspec import Raw

from chatshim.backends.base import Backend
from chatshim.backends.http.client import Json
from chatshim.backends.llamacpp.images import prompt_string
from chatshim.backends.llamacpp.sanitize import bias_pairs, defuse
from chatshim.backends.native import NativeExchange, token_limit
from chatshim.errors import ApiError, BadRequest
from chatshim.plan import Plan, Prompt, ServerChat, TextPrompt

RANDOM_SEED = 2**32 - 1
_LIMIT_FIELDS = ("n_predict", "max_completion_tokens", "max_tokens")
_MORE = -1
"""Stands for the rest of a mixed prompt, so that a leading BOS is not taken for all of it."""


async def wire_prompt(backend: Backend, prompt: Prompt) -> str | Raw | list[int | str]:
    """Returns the `prompt` field. The server adds tokens to a string, but none to a list led by an id."""
    if isinstance(prompt, TextPrompt) and len(prompt.pieces) == 1:
        text, info = prompt.pieces[0], backend.model_info
        if info.bos in info.special_tokens and text.startswith(info.bos):
            bos, rest = info.special_tokens[info.bos], text.removeprefix(info.bos)
            return [bos, rest] if rest else [bos]
        if not info.added_before and not info.added_after:
            return text
    return (await backend.ids(prompt)).json


def sampling_fields(plan: Plan) -> Json:
    """Returns a plan's grammar, and its sampling and forwarded fields, under llama.cpp's names."""
    fields = plan.request.extra | plan.request.sampling
    if fields.get("seed", -1) != -1:
        fields["seed"] %= RANDOM_SEED
    if "repetition_penalty" in fields:
        fields["repeat_penalty"] = fields.pop("repetition_penalty")
    if "logit_bias" in fields:
        fields["logit_bias"] = bias_pairs(fields["logit_bias"])
    if plan.grammar:
        fields["grammar"] = plan.grammar
    return fields


class Completion(NativeExchange):
    """A client's request. Its prompt is a string, ids, a mix of both, an object with images, or a batch."""

    echo_key = b'"prompt"'

    def __init__(self, backend: Backend, body: Json) -> None:
        self._backend = backend
        self._body = body
        prompt = body.get("prompt")
        self._batch = isinstance(prompt, list) and not any(type(item) is int for item in prompt)
        self._given: list[Any] = prompt if isinstance(prompt, list) and self._batch else [prompt]
        if not self._given:
            raise _malformed()
        self.prompts = [_head(_content(given)) for given in self._given]
        counts = [count for field in ("n", "n_cmpl") if isinstance(count := body.get(field), int | float)]
        self.choices_per_prompt = int(max([1, *counts]))
        self.max_tokens = token_limit(*map(body.get, _LIMIT_FIELDS))

    async def build_request(self, plans: list[Plan]) -> Json:
        prompts = [await self._prompt(given, plan) for given, plan in zip(self._given, plans, strict=True)]
        body = {**self._body, "prompt": prompts if self._batch else prompts[0], "model": self._backend.model}
        plan = plans[0]
        if fields := sampling_fields(plan):
            body |= fields
            defuse(body)  # An override and a client's field may be fatal together.
        if plan.request.max_tokens is not None:
            body |= dict.fromkeys(("n_predict", *body.keys() & _LIMIT_FIELDS), plan.request.max_tokens)
        if stops := [stop for stop in plan.answer_stops + plan.stops if stop != self._backend.model_info.eos]:
            tokens = [stop for stop in stops if stop in self._backend.model_info.special_tokens]
            for name, added in (("stop", stops), ("preserved_tokens", tokens)):
                given = body.get(name)
                body[name] = [*(given if isinstance(given, list) else ()), *added]
        return body

    async def _prompt(self, given: Any, plan: Plan) -> Any:
        prompt, content = plan.prompt, _content(given)
        assert not isinstance(prompt, ServerChat)
        if isinstance(given, dict) and given.get("multimodal_data") and isinstance(prompt, TextPrompt):
            return {**given, "prompt_string": prompt_string(self._backend, prompt)}
        if not _is_mixed(content):
            return await wire_prompt(self._backend, prompt)
        if plan.request.messages is not None:
            raise BadRequest("A prompt that mixes text and ids cannot become a user turn.", "prompt")
        head = [token for token in await self._backend.prompt_tokens(plan) if token != _MORE]
        rest = _split_mixed(content)[1]
        # A list that starts with a string would get a BOS from the server.
        if not head and isinstance(rest[0], str):
            head, rest = await self._backend.tokenize(rest[0]), rest[1:]
        return [*head, *rest]

    def restore_prompt(self, payload: Json) -> None:
        if "prompt" in payload:
            index = payload.get("index")
            given = _content(self._given[index if isinstance(index, int) and index < len(self._given) else 0])
            if given is None or isinstance(given, str):
                payload["prompt"] = given or ""

    def generated(self, payload: Json) -> tuple[int, str]:
        return payload.get("index", 0), str(payload.get("content") or "")

    def expects_more(self, event: Json) -> bool:
        return event.get("stop") is False

    def error_event(self, error: ApiError) -> Json:
        return {"error": {"code": error.status, "message": error.message, "type": "server_error"}}


def _content(given: Any) -> Any:
    return given.get("prompt_string") if isinstance(given, dict) else given


def _head(prompt: Any) -> str | list[int]:
    """Returns the part that the policy sees: all of a plain prompt, or the start of a mixed one."""
    if prompt is None or isinstance(prompt, str):
        return prompt or ""
    if not isinstance(prompt, list) or not prompt or not all(map(_is_element, prompt)):
        raise _malformed()
    return _split_mixed(prompt)[0] if _is_mixed(prompt) else prompt


def _is_element(item: Any) -> bool:
    return isinstance(item, str) or (type(item) is int and item >= 0)


def _is_mixed(prompt: Any) -> bool:
    return isinstance(prompt, list) and any(isinstance(item, str) for item in prompt)


def _split_mixed(prompt: list[Any]) -> tuple[str | list[int], list[Any]]:
    """Splits a mixed prompt after its first string or its leading ids."""
    items = [item for item in prompt if item != ""] or [""]
    if isinstance(items[0], str):
        return items[0], items[1:]
    ids = list(takewhile(lambda item: isinstance(item, int), items))
    rest = items[len(ids) :]
    return [*ids, _MORE] if rest else ids, rest


def _malformed() -> BadRequest:
    message = "'prompt' must be a string, or a list of strings or token ids that is not empty."
    return BadRequest(message, "prompt", "invalid_value")
