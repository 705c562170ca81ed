"""What every reader of a server's replies has."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from chatshim.backends.http.client import Json
from chatshim.events import Event, Extra, FinishReason, Usage
from chatshim.plan import Plan


class ResponseDecoder(ABC):
    """Turns one generation's payloads, streamed or whole, into events."""

    def __init__(self, plan: Plan, emit: Callable[[Event], None]) -> None:
        self.plan = plan
        self.emit = emit
        self.usage = Usage()
        self.reason: FinishReason | None = None
        """Set once the server has said that the generation is over."""
        self.overran = False
        """Set if the server goes on past the token limit."""
        self._forwarded: Json = {}

    @abstractmethod
    def read(self, payload: Json) -> None: ...

    def close(self) -> None:  # noqa: B027
        """The server has sent `[DONE]`."""

    def forward(self, reply: Json, choice: Json, owned: frozenset[str]) -> None:
        """Pass on the fields that are not `owned`."""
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
