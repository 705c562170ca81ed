"""llama.cpp's replies."""

from collections.abc import Callable

from chatshim.backends.chat_route import ChatReader, read_score
from chatshim.backends.reader import Reader
from chatshim.backends.transport import Json
from chatshim.events import Event, Scores, Text, Usage
from chatshim.plan import Plan

_OWNED = frozenset(
    {"index", "content", "tokens", "stop", "id_slot", "tokens_predicted", "tokens_evaluated", "tokens_cached"}
    | {"completion_probabilities", "stop_type", "stopping_word", "truncated", "has_new_line"}
    | {"model", "prompt", "generation_settings"}
)
_OWNED_BEFORE_END = _OWNED | {"timings"}


def _cached(timings: Json, prompt: int) -> int:
    """`tokens_cached` is not the cache hit, and old builds have no `cache_n`."""
    cached: int = timings["cache_n"] if "cache_n" in timings else prompt - timings.get("prompt_n", prompt)
    return max(cached, 0)


class CompletionReader(Reader):
    def __init__(self, plan: Plan, emit: Callable[[Event], None]) -> None:
        super().__init__(plan, emit)
        self._held: Json | None = None

    def read(self, payload: Json) -> None:
        usage = self.usage
        usage.prompt = payload.get("tokens_evaluated") or usage.prompt
        usage.completion = payload.get("tokens_predicted") or usage.completion
        if timings := payload.get("timings"):
            usage.cached = _cached(timings, usage.prompt)
        ends = payload.get("stop")
        self.forward(payload, {}, _OWNED if ends else _OWNED_BEFORE_END)

        if self._held is not None:
            if not (ends and payload.get("stop_type") == "eos"):
                self._release(self._held)
            self._held = None
        text = payload["content"]
        if ends:
            self.reason = "stop" if payload.get("stop_type") in ("eos", "word") else "length"
        elif not text or text in self.plan.visible or text in self.plan.stops:
            # An end token comes as any other; only the event after it says that it was one.
            self._held = payload
            return
        self._release(payload)

    def _release(self, payload: Json) -> None:
        if entries := payload.get("completion_probabilities"):
            scores = [read_score(entry) for entry in entries]
            if self.plan.request.logprobs == 0:
                for score in scores:
                    score.top = None
            self.emit(Scores(scores))
        if text := payload["content"]:
            self.emit(Text(text))


class PrefillReader(ChatReader):
    """The chat route, where current builds start the reply by repeating a prefill."""

    def __init__(self, prefill: str, plan: Plan, emit: Callable[[Event], None]) -> None:
        super().__init__(plan, emit)
        self._prefill = prefill

    def read(self, payload: Json) -> None:
        super().read(payload if self._ends(payload) else {**payload, "timings": None})
        if (timings := payload.get("timings")) and "cache_n" in timings:
            prompt = timings["cache_n"] + timings["prompt_n"]
            self.usage = Usage(prompt, timings["predicted_n"], timings["cache_n"])
        elif timings and self.usage.prompt:
            self.usage.cached = _cached(timings, self.usage.prompt)

    @staticmethod
    def _ends(payload: Json) -> bool:
        return not payload["choices"] or bool(payload["choices"][0].get("finish_reason"))

    def content(self, text: str) -> None:
        if self._prefill:
            repeated = self._prefill if text.startswith(self._prefill) else self._prefill.strip()
            text, self._prefill = text.removeprefix(repeated), ""
        if text:
            super().content(text)
