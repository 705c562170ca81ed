"""The reply envelope that `/v1/chat/completions` and `/v1/completions` share."""

import random
import time
from abc import abstractmethod
from typing import ClassVar

from chatshim.api.body import Json
from chatshim.api.codec import Codec, sse_event, to_json
from chatshim.errors import ApiError
from chatshim.events import Event, Extra, Logprob, Logprobs, Reply, Usage
from chatshim.request import Request


class ChoicesCodec(Codec):
    """Encodes a reply that is a list of choices, whole or in chunks."""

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
        self._timings: Json = {}
        """llama.cpp's timings, which its clients look for in the last chunk."""

    @abstractmethod
    def _choice(self, reply: Reply) -> Json:
        """Returns the API's own fields of a whole choice."""

    @abstractmethod
    def _delta(self, event: Event | None) -> Json:
        """Returns the API's own fields of a chunk's choice, which is empty if there is no event."""

    @abstractmethod
    def _logprobs(self, index: int, logprobs: list[Logprob]) -> Json: ...

    def whole(self, replies: list[Reply], usage: Usage) -> bytes:
        extra: Json = {}
        choices = []
        for index, reply in enumerate(replies):
            extra |= reply.extra.reply
            logprobs = None if self.request.logprobs is None else self._logprobs(index, reply.logprobs)
            choices.append(
                {"index": index, **reply.extra.choice, **self._choice(reply), "logprobs": logprobs}
            )
        return to_json({**extra, **self._envelope, "choices": choices, "usage": _usage(usage)})

    def chunks(self, choice: int, events: list[Event]) -> bytes:
        """Logprobs and extra fields go in the chunk of the event that follows them."""
        chunks = []
        logprobs: list[Logprob] = []
        extra = None
        for event in events:
            if type(event) is Logprobs:
                logprobs += event.logprobs
            elif type(event) is Extra:
                extra = extra or Extra({}, {})
                extra.absorb(event)
                if "timings" in event.reply:
                    self._timings = {"timings": event.reply["timings"]}
            else:
                chunks.append(self._chunk(choice, self._delta(event), logprobs, extra))
                logprobs, extra = [], None
        if logprobs or extra:
            chunks.append(self._chunk(choice, self._delta(None), logprobs, extra))
        return b"".join(chunks)

    def end(self, usage: Usage) -> bytes:
        done = b"data: [DONE]\n\n"
        if not self._include_usage:
            return done
        return sse_event({**self._timings, **self._envelope, "choices": [], "usage": _usage(usage)}) + done

    def fail(self, error: ApiError) -> bytes:
        return sse_event(error.envelope())

    def _chunk(self, index: int, delta: Json, logprobs: list[Logprob], extra: Extra | None = None) -> bytes:
        encoded = self._logprobs(index, logprobs) if logprobs else None
        choice = {"index": index, "logprobs": encoded, "finish_reason": None, **delta}
        if extra is None:
            return sse_event({**self._envelope, "choices": [choice]})
        return sse_event({**extra.reply, **self._envelope, "choices": [extra.choice | choice]})


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
