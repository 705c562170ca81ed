"""Decodes TGI's replies."""

from chatshim.backends.chat_route import ChatDecoder
from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.client import Json
from chatshim.events import FinishReason, Logprob, Logprobs, Text
from chatshim.plan import Plan

ROUND = 1024
"""How many tokens TGI generates at a time."""

_OWNED = frozenset({"index", "token", "top_tokens", "generated_text", "details"})
_REASONS: dict[str, FinishReason] = {"eos_token": "stop", "stop_sequence": "stop"}


def _enforce_limit(decoder: ResponseDecoder, is_truncated: bool = False) -> None:
    """Ends the generation at its token limit, or with the first round if a second would go wrong.

    Each round is a new request inside TGI, which may pass the limit, restarts a grammar and truncates again.
    """
    plan, count = decoder.plan, decoder.usage.completion
    one_round_only = plan.grammar or is_truncated
    if decoder.reason is None and (count == plan.request.max_tokens or (one_round_only and count == ROUND)):
        decoder.reason, decoder.has_overrun = "length", True


class TokenDecoder(ResponseDecoder):
    """Decodes `/generate_stream` from its tokens, since `generated_text` loses every special one."""

    finish_reasons = _REASONS

    def __init__(self, plan: Plan, eos: str | None, *, is_truncated: bool) -> None:
        super().__init__(plan)
        self._eos = eos
        self._is_truncated = is_truncated

    def read(self, payload: Json) -> None:
        self.forward(payload, {}, _OWNED)
        self.usage.completion += 1
        token, details = payload["token"], payload.get("details")
        text = token["text"]
        if details:
            self.finish(details["finish_reason"])
            self.usage.prompt = details.get("input_length") or 0
            if details["finish_reason"] == "eos_token" or (token["special"] and text == self._eos):
                self.reason = "stop"
                return
        _enforce_limit(self, self._is_truncated)
        if self.plan.request.logprobs is not None:
            top = [Logprob(other["text"], other["logprob"]) for other in payload.get("top_tokens") or ()]
            self.emit(Logprobs([Logprob(text, token["logprob"], top=top)]))
        if text and (not token["special"] or text in self.plan.preserved_tokens or text in self.plan.stops):
            self.emit(Text(text))


class TgiChatDecoder(ChatDecoder):
    finish_reasons = _REASONS

    def read(self, payload: Json) -> None:
        super().read(payload)
        _enforce_limit(self)

    def close(self) -> None:
        """Supplies the finish reason that a streamed tool call lacks."""
        if self.reason is None and self.calls:
            self.reason = "tool_calls"
