"""The base class of the decoders, which turn a server's JSON payloads into events."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, get_args

from msgspec.structs import replace

from chatshim.backends.http.client import Json
from chatshim.backends.http.errors import malformed_reply
from chatshim.events import Chunk, Event, Extra, FinishReason, Usage
from chatshim.plan import Plan


class ResponseDecoder(ABC):
    """Decodes the payloads of one generation, streamed or whole."""

    finish_reasons: ClassVar[Mapping[str, FinishReason]] = {}
    """The finish reasons that the server has beside OpenAI's, and what each means."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.usage = Usage()
        self.reason: FinishReason | None = None
        """Why the generation ended, once it has."""
        self.has_overrun = False
        """The server is generating past the end, so the rest of its reply must not be read."""
        self._events: list[tuple[Event, int]] = []
        self._forwarded: Json = {}

    @abstractmethod
    def read(self, payload: Json) -> None:
        """Emits a payload's events, and updates `usage` and `reason` from it."""

    def close(self) -> None:  # noqa: B027
        """Is called when the server has marked the end of its reply."""

    def emit(self, event: Event) -> None:
        self._events.append((event, self.usage.completion))

    def take(self) -> Chunk:
        """Returns the events that were emitted since the last call."""
        events, self._events = self._events, []
        return Chunk(events, replace(self.usage), self.reason)

    def finish(self, name: str) -> None:
        """Sets `reason` from the server's name for it."""
        reason = _OPENAI_REASONS.get(name) or self.finish_reasons.get(name)
        if reason is None:
            raise malformed_reply(f"ended with the finish reason {name!r}")
        self.reason = reason

    def forward(self, reply: Json, choice: Json, owned: frozenset[str]) -> None:
        """Emits the fields that are not `owned` for the client. Those of `reply` go only when they change."""
        of_reply, of_choice = {}, {}
        for key in choice:
            if key not in owned and choice[key] is not None:
                of_choice[key] = choice[key]
        if not owned.issuperset(reply):
            for key, value in reply.items():
                if key not in owned and value is not None and self._forwarded.get(key) != value:
                    of_reply[key] = self._forwarded[key] = value
        if of_reply or of_choice:
            self.emit(Extra(of_reply, of_choice))


_OPENAI_REASONS: dict[str, FinishReason] = {name: name for name in get_args(FinishReason)}
