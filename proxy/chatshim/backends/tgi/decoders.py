"""TGI's replies."""

from collections.abc import Callable

from chatshim.backends.chat_route import ChatDecoder, finish_reason
from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.client import Json
from chatshim.events import Event, Logprob, Logprobs, Text
from chatshim.plan import Plan

ROUND = 1024
"""How many tokens TGI generates at a time."""

_OWNED = frozenset({"index", "token", "top_tokens", "generated_text", "details"})


def _hold_limit(reader: ResponseDecoder, is_truncated: bool = False) -> None:
    """Each round is a new request, which may pass the limit, restarts a grammar and truncates again."""
    plan, count = reader.plan, reader.usage.completion
    one_round_only = plan.grammar or is_truncated
    if reader.reason is None and (count == plan.request.max_tokens or (one_round_only and count == ROUND)):
        reader.reason, reader.overran = "length", True


class TokenDecoder(ResponseDecoder):
    """The text is built from the tokens, since `generated_text` loses every special one."""

    def __init__(
        self, eos: str | None, is_truncated: bool, plan: Plan, emit: Callable[[Event], None]
    ) -> None:
        super().__init__(plan, emit)
        self._eos = eos
        self._is_truncated = is_truncated

    def read(self, payload: Json) -> None:
        self.forward(payload, {}, _OWNED)
        self.usage.completion += 1
        token, details = payload["token"], payload.get("details")
        text = token["text"]
        if details:
            self.reason = finish_reason(details["finish_reason"])
            self.usage.prompt = details.get("input_length") or 0
            if details["finish_reason"] == "eos_token" or (token["special"] and text == self._eos):
                self.reason = "stop"
                return
        _hold_limit(self, self._is_truncated)
        if self.plan.request.logprobs is not None:
            top = [Logprob(other["text"], other["logprob"]) for other in payload.get("top_tokens") or ()]
            self.emit(Logprobs([Logprob(text, token["logprob"], top=top)]))
        if text and (not token["special"] or text in self.plan.preserved_tokens or text in self.plan.stops):
            self.emit(Text(text))


class TgiChatDecoder(ChatDecoder):
    def read(self, payload: Json) -> None:
        super().read(payload)
        _hold_limit(self)

    def close(self) -> None:
        """A streamed tool call comes with no finish reason."""
        if self.reason is None and self.calls:
            self.reason = "tool_calls"
