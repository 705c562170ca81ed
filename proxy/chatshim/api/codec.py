"""What a client API must provide, and the reply envelope that both completion APIs share."""

import random
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec

from chatshim.errors import ApiError
from chatshim.events import Event, Extra, Logprob, Logprobs, Reply, Text, Usage
from chatshim.request import Request

to_json = msgspec.json.Encoder().encode


class Codec(ABC):
    """One exchange with a client: its decoded request, and the encoder of its reply."""

    request: Request
    reasoning_field: str = "both"
    """The model's choice of the key for reasoning, in the APIs that have no standard one."""

    @abstractmethod
    def whole(self, replies: list[Reply], usage: Usage) -> bytes: ...

    @abstractmethod
    def chunks(self, choice: int, events: list[Event]) -> bytes:
        """The next part of a stream."""

    @abstractmethod
    def end(self, usage: Usage) -> bytes: ...

    @abstractmethod
    def fail(self, error: ApiError) -> bytes:
        """The end of a stream that has failed after its status was sent."""


class ChoicesCodec(Codec):
    """A reply that is a list of choices, whole or in chunks."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, request: Request, include_usage: bool) -> None:
        self.request = request
        self._include_usage = include_usage
        self._envelope = {
            "id": f"{self.id_prefix}-{random.getrandbits(96):024x}",
            "object": self.chunk_object if request.stream else self.whole_object,
            "created": int(time.time()),
            "model": request.model,
        }
        self._frames: dict[int, list[bytes]] = {}
        self._timings: dict[str, Any] = {}
        """llama.cpp's timings, which its clients look for in the last chunk."""

    @abstractmethod
    def _choice(self, index: int, reply: Reply) -> dict[str, Any]:
        """A whole choice's own fields."""

    @abstractmethod
    def _delta(self, event: Event | None) -> dict[str, Any]:
        """A chunk's own fields; with no event, those of an empty chunk."""

    @abstractmethod
    def _logprobs(self, index: int, logprobs: list[Logprob]) -> dict[str, Any]: ...

    def _opening(self, index: int) -> list[bytes]:
        return []

    def whole(self, replies: list[Reply], usage: Usage) -> bytes:
        scored = self.request.logprobs is not None
        extra: dict[str, Any] = {}
        choices = []
        for index, reply in enumerate(replies):
            extra |= reply.extra.reply
            logprobs = self._logprobs(index, reply.logprobs) if scored else None
            choices.append(
                {"index": index, **reply.extra.choice, **self._choice(index, reply), "logprobs": logprobs}
            )
        return to_json({**extra, **self._envelope, "choices": choices, "usage": _usage(usage)})

    def chunks(self, choice: int, events: list[Event]) -> bytes:
        out = []
        frame = self._frames.get(choice)
        if frame is None:
            out = self._opening(choice)
            # Nearly every chunk is this frame round a little text, so it is encoded once.
            sample = self._chunk(choice, self._delta(Text("\0")))
            frame = self._frames[choice] = sample.rsplit(b'"\\u0000"', 1)
        scores: list[Logprob] = []
        extra = None
        for event in events:
            if type(event) is Text and not scores and extra is None:
                out.append(to_json(event.text).join(frame))
            elif type(event) is Logprobs:
                scores += event.logprobs
            elif type(event) is Extra:
                extra = extra or Extra({}, {})
                extra.absorb(event)
                if "timings" in event.reply:
                    self._timings = {"timings": event.reply["timings"]}
            else:
                out.append(self._chunk(choice, self._delta(event), scores, extra))
                scores, extra = [], None
        if scores or extra:
            out.append(self._chunk(choice, self._delta(None), scores, extra))
        return b"".join(out)

    def end(self, usage: Usage) -> bytes:
        done = b"data: [DONE]\n\n"
        if self._include_usage:
            return _event({**self._timings, **self._envelope, "choices": [], "usage": _usage(usage)}) + done
        return done

    def fail(self, error: ApiError) -> bytes:
        return _event(error.envelope())

    def _chunk(
        self,
        index: int,
        delta: dict[str, Any],
        scores: list[Logprob] | None = None,
        extra: Extra | None = None,
    ) -> bytes:
        logprobs = self._logprobs(index, scores) if scores else None
        choice = {"index": index, "logprobs": logprobs, "finish_reason": None, **delta}
        if extra is None:
            return _event({**self._envelope, "choices": [choice]})
        return _event({**extra.reply, **self._envelope, "choices": [extra.choice | choice]})


def _event(payload: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % to_json(payload)


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
