"""Decodes vLLM's replies."""

from chatshim.backends.chat_route import OWNED, ChatDecoder, read_usage
from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.client import Json
from chatshim.events import Extra, FinishReason, Logprob, Logprobs, Text
from chatshim.plan import Plan, TextPrompt

_PROMPT_FIELDS = ("prompt_token_ids", "prompt_logprobs")
"""Fields of a completion's choice that the server's chat route has at the top level of its reply."""
_REASONS: dict[str, FinishReason] = {"repetition": "length"}


class VllmChatDecoder(ChatDecoder):
    finish_reasons = _REASONS


class CompletionDecoder(ResponseDecoder):
    """Decodes `/v1/completions`. The first `echoed` characters are the prompt, and are dropped."""

    finish_reasons = _REASONS

    def __init__(self, plan: Plan, echoed: int) -> None:
        super().__init__(plan)
        self._echoed = echoed
        self._is_first = True

    def read(self, payload: Json) -> None:
        if usage := payload.get("usage"):
            self.usage = read_usage(usage)
        else:
            self.usage.completion += 1
        if not payload["choices"]:
            self.forward(payload, {}, OWNED)
            return
        choice = payload["choices"][0]
        self.forward(payload, choice, OWNED)
        if self._is_first and self.plan.request.messages:
            self._is_first = False
            self._describe_prompt(choice)
        if reason := choice.get("finish_reason"):
            self.finish(reason)
        if logprobs := choice.get("logprobs"):
            self._emit_logprobs(logprobs)
        if text := choice["text"][self._echoed :]:
            self.emit(Text(text))

    def _describe_prompt(self, choice: Json) -> None:
        """Emits what the server's chat route would say of the prompt."""
        fields = {name: choice[name] for name in _PROMPT_FIELDS if choice.get(name)}
        if self.plan.request.extra.get("return_prompt_text") and isinstance(self.plan.prompt, TextPrompt):
            fields["prompt_text"] = self.plan.prompt.text
        if fields:
            self.emit(Extra(fields, {}))

    def _emit_logprobs(self, logprobs: Json) -> None:
        rows = zip(logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
        entries = [
            Logprob(token, logprob, top=[Logprob(*other) for other in (top or {}).items()])
            for token, logprob, top in rows
        ]
        # The end token is no part of the text. Harnesses that score a prompt count on finding it.
        if self.reason == "stop" and not self.plan.wants_prompt_logprobs:
            del entries[-1:]
        if entries:
            self.emit(Logprobs(entries))
