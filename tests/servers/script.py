"""The steps of a fake server's script.

A string is text, sent one real token at a time, and an integer is a token id. The model ends its
turn when the script runs out. The other steps are below.
"""

import threading
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Delay:
    seconds: float


@dataclass(frozen=True)
class Gate:
    """Silence until the test calls `open`."""

    opened: threading.Event = field(default_factory=threading.Event)

    def open(self):
        self.opened.set()


@dataclass(frozen=True)
class Raw:
    """Bytes that go into the reply as they stand."""

    data: bytes


@dataclass(frozen=True)
class Delta:
    """Fields of the message on a chat route, such as `tool_calls` or `reasoning_content`."""

    fields: dict


@dataclass
class Error(Exception):
    """A failure in the server's own dialect: a status or an event, whichever it would send by then."""

    message: str = "the model failed"
    status: int = 500
    fields: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    """A whole HTTP response, as a script's first step or in a fake's `routes`. A body is bytes or JSON."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Hangup:
    how: str


STALL = Delay(3600)
GARBAGE = Raw(b"data: \xff\xfe{not json\n\n")
RESET = Hangup("with a TCP reset")
END = Hangup("with a well-formed end of the body, but no final event")
CUT = Hangup("in the middle of an event")
