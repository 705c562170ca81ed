"""llama.cpp's own `/completion` route."""

from itertools import takewhile
from typing import TYPE_CHECKING, Any

from chatshim.backends.http.client import Json
from chatshim.backends.native import NativeExchange
from chatshim.errors import ApiError, BadRequest
from chatshim.plan import Plan, ServerChat, TextPrompt

if TYPE_CHECKING:
    from chatshim.backends.llamacpp.backend import LlamaCpp

_MORE = -1
"""Stands for the rest of a mixed prompt, so that a leading BOS is not taken for all of it."""


class Completion(NativeExchange):
    """A prompt is a string, ids, a mix of both or an object with images; a list of those is a batch."""

    echo_key = b'"prompt"'

    def __init__(self, backend: "LlamaCpp", body: Json) -> None:
        self._backend = backend
        self._body = body
        prompt = body.get("prompt")
        self._batch = isinstance(prompt, list) and not any(type(item) is int for item in prompt)
        self._given: list[Any] = prompt if isinstance(prompt, list) and self._batch else [prompt]
        if not self._given:
            raise _malformed()
        self.prompts = [_head(_inner(given)) for given in self._given]

    async def build_request(self, plans: list[Plan]) -> Json:
        prompts = [await self._prompt(given, plan) for given, plan in zip(self._given, plans, strict=True)]
        body = {**self._body, "prompt": prompts if self._batch else prompts[0], "model": self._backend.model}
        if stops := [stop for stop in plans[0].stops if stop != self._backend.model_info.eos]:
            tokens = [stop for stop in stops if stop in self._backend.model_info.special_tokens]
            for name, added in (("stop", stops), ("preserved_tokens", tokens)):
                given = body.get(name)
                body[name] = [*(given if isinstance(given, list) else ()), *added]
        return body

    async def _prompt(self, given: Any, plan: Plan) -> Any:
        prompt, inner = plan.prompt, _inner(given)
        assert not isinstance(prompt, ServerChat)
        if isinstance(given, dict) and given.get("multimodal_data") and isinstance(prompt, TextPrompt):
            return {**given, "prompt_string": self._one_string(prompt)}
        if not _is_mixed(inner):
            return await self._backend.wire_prompt(prompt)
        if plan.request.messages is not None:
            raise BadRequest("A prompt that mixes text and ids cannot become a user turn.", "prompt")
        head = [token for token in await self._backend.prompt_tokens(plan) if token != _MORE]
        rest = _split_mixed(inner)[1]
        # A list that starts with a string would get a BOS from the server.
        if not head and isinstance(rest[0], str):
            head, rest = await self._backend.tokenize(rest[0]), rest[1:]
        return [*head, *rest]

    def _one_string(self, prompt: TextPrompt) -> str:
        """A prompt with images cannot be cut, and the server adds to it what it adds."""
        model_info = self._backend.model_info
        if len(prompt.pieces) > 1:
            raise BadRequest("A prompt with images cannot keep a control token as text.", "prompt")
        if not model_info.added_before:
            return prompt.text
        if not prompt.text.startswith(model_info.bos or ""):
            raise BadRequest(
                "llama.cpp adds a BOS to a prompt with images, which it must not have.", "prompt"
            )
        return self._backend.after_bos(prompt).text

    def restore(self, payload: Json) -> None:
        if "prompt" in payload:
            index = payload.get("index")
            given = _inner(self._given[index if isinstance(index, int) and index < len(self._given) else 0])
            if given is None or isinstance(given, str):
                payload["prompt"] = given or ""

    def goes_on(self, event: Json) -> bool:
        return event.get("stop") is False

    def failure(self, error: ApiError) -> Json:
        return {"error": {"code": error.status, "message": error.message, "type": "server_error"}}


def _inner(given: Any) -> Any:
    return given.get("prompt_string") if isinstance(given, dict) else given


def _head(prompt: Any) -> str | list[int]:
    """What the policy sees: all of a plain prompt, and the start of a mixed one."""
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
    """Its first string or its leading ids, and the rest."""
    items = [item for item in prompt if item != ""] or [""]
    if isinstance(items[0], str):
        return items[0], items[1:]
    ids = list(takewhile(lambda item: isinstance(item, int), items))
    rest = items[len(ids) :]
    return [*ids, _MORE] if rest else ids, rest


def _malformed() -> BadRequest:
    message = "'prompt' must be a string, or a list of strings or token ids that is not empty."
    return BadRequest(message, "prompt", "invalid_value")
