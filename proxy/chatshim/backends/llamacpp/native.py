"""llama.cpp's own `/completion` route."""

from typing import TYPE_CHECKING, Any

from chatshim.backends.base import Json, NativeExchange
from chatshim.errors import ApiError, BadRequest
from chatshim.plan import Plan, ServerChat, TextPrompt

if TYPE_CHECKING:
    from chatshim.backends.llamacpp.backend import LlamaCpp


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

    async def lower(self, plans: list[Plan]) -> Json:
        prompts = [await self._prompt(given, plan) for given, plan in zip(self._given, plans, strict=True)]
        body = {**self._body, "prompt": prompts if self._batch else prompts[0], "model": self._backend.model}
        if stops := [stop for stop in plans[0].stops if stop != self._backend.served.eos]:
            given = body.get("stop")
            body["stop"] = [*(given if isinstance(given, list) else ()), *stops]
            body.setdefault(
                "preserved_tokens", [stop for stop in stops if stop in self._backend.served.controls]
            )
        return body

    async def _prompt(self, given: Any, plan: Plan) -> Any:
        backend, prompt = self._backend, plan.prompt
        assert not isinstance(prompt, ServerChat)
        if isinstance(given, dict) and given.get("multimodal_data") and isinstance(prompt, TextPrompt):
            # This form takes only a string, to which the server adds what it adds.
            text = backend.after_bos(prompt).text if backend.served.added_before else prompt.text
            return {**given, "prompt_string": text}
        inner = _inner(given)
        if isinstance(inner, list) and any(isinstance(item, str) for item in inner):
            return [*await backend.prompt_tokens(plan), *inner[1:]]
        return await backend.wire_prompt(prompt)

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
    """What the policy sees: all of a plain prompt, and the first element of a mixed one."""
    if prompt is None or isinstance(prompt, str):
        return prompt or ""
    if not isinstance(prompt, list) or not prompt or any(type(item) not in (int, str) for item in prompt):
        raise _malformed()
    if all(type(item) is int for item in prompt):
        return prompt
    head: str | int = prompt[0]
    return head if isinstance(head, str) else [head]


def _malformed() -> BadRequest:
    message = "'prompt' must be a string, or a list of strings or token ids that is not empty."
    return BadRequest(message, "prompt", "invalid_value")
