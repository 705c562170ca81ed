"""Decodes llama.cpp's replies."""

import math
import sys

from chatshim.backends.chat_route import PrefillRepeatingDecoder
from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.client import Json
from chatshim.events import Extra, Logprob, Logprobs, Text, Usage
from chatshim.plan import Plan

_OWNED = frozenset(
    {"index", "content", "tokens", "stop", "id_slot", "tokens_predicted", "tokens_evaluated", "tokens_cached"}
    | {"completion_probabilities", "stop_type", "stopping_word", "truncated", "has_new_line"}
    | {"model", "prompt", "generation_settings"}
)
_OWNED_BEFORE_END = _OWNED | {"timings"}


def _cached(timings: Json, prompt: int) -> int:
    """Returns the prompt's cached tokens. `tokens_cached` is not that, and old builds have no `cache_n`."""
    cached: int = timings["cache_n"] if "cache_n" in timings else prompt - timings.get("prompt_n", prompt)
    return max(cached, 0)


def _read_logprob(entry: Json) -> Logprob:
    """Reads a token's entry, which under `post_sampling_probs` has a probability and not its logarithm."""
    top = [_read_logprob(other) for other in entry.get("top_logprobs") or entry.get("top_probs") or ()]
    logprob = math.log(max(entry["prob"], sys.float_info.min)) if "prob" in entry else entry["logprob"]
    return Logprob(entry["token"], logprob, entry.get("bytes"), top)


def _joined(payloads: list[Json]) -> Json:
    """Returns what the server would have answered in place of this stream."""
    content = "".join(payload["content"] for payload in payloads)
    tokens = [token for payload in payloads for token in payload.get("tokens", ())]
    return payloads[-1] | {"content": content, "tokens": tokens}


class CompletionDecoder(ResponseDecoder):
    """Decodes `/completion`, whose first `forced` tokens are the prompt's end and not the reply."""

    def __init__(self, plan: Plan, forced: int, special_texts: dict[int, str]) -> None:
        super().__init__(plan)
        self._forced = forced
        self._special_texts = special_texts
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
            elif self.plan.wants_prompt_logprobs:
                self._release(self._held | {"content": ""})
            self._held = None
        text = payload["content"]
        if not (text or ends or "prompt_progress" in payload):
            text = payload["content"] = self._hidden_text(payload)
        if ends:
            self.reason = "stop" if payload.get("stop_type") in ("eos", "word") else "length"
            if self.plan.wants_prompt_logprobs:
                self._emit_unreported(payload["tokens_predicted"] - usage.completion)
        elif not text or text in self.plan.preserved_tokens or text in self.plan.stops:
            # An end token comes as any other; only the event after it says that it was one.
            self._held = payload
            return
        self._release(payload)

    def _emit_unreported(self, count: int) -> None:
        """Stands in for last tokens that end inside a character, for which the server sends nothing.

        A harness that scores a prompt drops the last entry, so each generated token must have one.
        """
        if count > 0:
            self.emit(Logprobs([Logprob("\N{REPLACEMENT CHARACTER}", None)] * count))

    def _hidden_text(self, payload: Json) -> str:
        """Returns the text of a special token that the server left out although the plan must see it."""
        texts = (self._special_texts.get(token, "") for token in payload.get("tokens") or ())
        return "".join(text for text in texts if text in self.plan.preserved_tokens)

    def _release(self, payload: Json) -> None:
        self.usage.completion = payload.get("tokens_predicted") or self.usage.completion
        if entries := payload.get("completion_probabilities"):
            logprobs = [_read_logprob(entry) for entry in entries]
            if self.plan.request.logprobs == 0:
                for logprob in logprobs:
                    logprob.top = None
            self.emit(Logprobs(logprobs))
        if text := payload["content"]:
            self.emit(Text(text))


class LlamaChatDecoder(PrefillRepeatingDecoder):
    """Decodes the chat route, whose timings have the usage."""

    read_logprob = staticmethod(_read_logprob)

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._timings: Json | None = None

    def read(self, payload: Json) -> None:
        self._timings = payload.get("timings")
        ends = not payload["choices"] or payload["choices"][0].get("finish_reason")
        shows_timings = ends or self.plan.request.extra.get("timings_per_token")
        super().read(payload if shows_timings else {**payload, "timings": None})

    def count(self, payload: Json, *, has_token: bool) -> None:
        super().count(payload, has_token=has_token)
        if (timings := self._timings) and "cache_n" in timings:
            prompt = timings["cache_n"] + timings["prompt_n"]
            self.usage = Usage(prompt, timings["predicted_n"], timings["cache_n"])
        elif timings and self.usage.prompt:
            self.usage.cached = _cached(timings, self.usage.prompt)
