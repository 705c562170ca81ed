"""llama.cpp's replies."""

from collections.abc import Callable

from chatshim.backends.chat_route import ChatDecoder, read_logprob
from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.client import Json
from chatshim.events import Event, Extra, Logprobs, Text, Usage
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


def _joined(payloads: list[Json]) -> Json:
    """Returns what the server would have answered in place of this stream."""
    content = "".join(payload["content"] for payload in payloads)
    tokens = [token for payload in payloads for token in payload.get("tokens", ())]
    return payloads[-1] | {"content": content, "tokens": tokens}


class CompletionDecoder(ResponseDecoder):
    """The raw route. The first `forced` tokens are the end of the prompt, which the model had to generate."""

    def __init__(
        self, forced: int, special_tokens: dict[int, str], plan: Plan, emit: Callable[[Event], None]
    ) -> None:
        super().__init__(plan, emit)
        self._forced = forced
        self._controls = special_tokens
        self._held: Json | None = None
        extra = plan.request.extra
        self._owned_before_end = _OWNED if extra.get("timings_per_token") else _OWNED_BEFORE_END
        self._so_far: list[Json] | None = [] if extra.get("verbose") else None

    def read(self, payload: Json) -> None:
        if forced := self._forced:
            predicted, evaluated = payload["tokens_predicted"], payload["tokens_evaluated"]
            if 0 < predicted <= forced and not payload["stop"]:
                return
            payload |= {
                "tokens_predicted": max(predicted - forced, 0),
                "tokens_evaluated": evaluated + forced,
            }
        usage = self.usage
        usage.prompt = payload.get("tokens_evaluated") or usage.prompt
        if timings := payload.get("timings"):
            usage.cached = _cached(timings, usage.prompt)
        ends = payload.get("stop")
        self.forward(payload, {}, _OWNED if ends else self._owned_before_end)
        if self._so_far is not None:
            self._so_far.append(payload)
            if ends:
                self.emit(Extra({"__verbose": _joined(self._so_far)}, {}))

        if self._held is not None:
            if not (ends and payload.get("stop_type") == "eos"):
                self._release(self._held)
            self._held = None
        text = payload["content"]
        if not (text or ends or "prompt_progress" in payload):
            text = payload["content"] = self._hidden_text(payload)
        if ends:
            self.reason = "stop" if payload.get("stop_type") in ("eos", "word") else "length"
        elif not text or text in self.plan.preserved_tokens or text in self.plan.stops:
            # An end token comes as any other; only the event after it says that it was one.
            self._held = payload
            return
        self._release(payload)

    def _hidden_text(self, payload: Json) -> str:
        """Returns the text of a control token that the server left out although the plan must see it."""
        texts = (self._controls.get(token, "") for token in payload.get("tokens") or ())
        return "".join(text for text in texts if text in self.plan.preserved_tokens)

    def _release(self, payload: Json) -> None:
        self.usage.completion = payload.get("tokens_predicted") or self.usage.completion
        if entries := payload.get("completion_probabilities"):
            scores = [read_logprob(entry) for entry in entries]
            if self.plan.request.logprobs == 0:
                for score in scores:
                    score.top = None
            self.emit(Logprobs(scores))
        if text := payload["content"]:
            self.emit(Text(text))


class PrefillDecoder(ChatDecoder):
    """The chat route, where current builds start the reply by repeating a prefill."""

    def __init__(self, prefill: str, plan: Plan, emit: Callable[[Event], None]) -> None:
        super().__init__(plan, emit)
        self._prefill = prefill
        self._timings: Json | None = None

    def read(self, payload: Json) -> None:
        self._timings = payload.get("timings")
        shows_timings = self._ends(payload) or self.plan.request.extra.get("timings_per_token")
        super().read(payload if shows_timings else {**payload, "timings": None})

    def count(self, payload: Json, *, has_token: bool) -> None:
        super().count(payload, has_token=has_token)
        if (timings := self._timings) and "cache_n" in timings:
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
