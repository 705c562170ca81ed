"""The interface that every client API implements, and the encoding of JSON and server-sent events."""

from abc import ABC, abstractmethod

import msgspec

from chatshim.errors import ApiError
from chatshim.events import Event, Reply, Usage
from chatshim.request import Request

to_json = msgspec.json.Encoder().encode


class Codec(ABC):
    """One exchange with a client: its decoded request, and the encoder of its reply."""

    request: Request
    reasoning_field: str = "both"
    """The configured key for reasoning, in the APIs that have no standard one."""

    @abstractmethod
    def whole(self, replies: list[Reply], usage: Usage) -> bytes:
        """Returns the body of a reply that is not streamed, given one `Reply` for each choice."""

    @abstractmethod
    def chunks(self, choice: int, events: list[Event]) -> bytes:
        """Returns the next part of a stream."""

    @abstractmethod
    def end(self, usage: Usage) -> bytes:
        """Returns the end of a stream that has succeeded."""

    @abstractmethod
    def fail(self, error: ApiError) -> bytes:
        """Returns the end of a stream that has failed after its status was sent."""


def sse_event(data: object, name: str = "") -> bytes:
    """Encodes JSON data as a server-sent event."""
    line = b"data: %b\n\n" % to_json(data)
    return b"event: %b\n%b" % (name.encode(), line) if name else line
