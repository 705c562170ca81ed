"""What a generation says, in no client's or server's dialect. A whole reply is these, folded."""

from typing import Any, Literal

from msgspec import Struct

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


class Logprob(Struct):
    token: str
    logprob: float | None
    """None for the first token of a scored prompt, which nothing predicts."""
    bytes: list[int] | None = None
    top: "list[Logprob] | None" = None


class Usage(Struct):
    prompt: int = 0
    completion: int = 0
    cached: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt + other.prompt, self.completion + other.completion, self.cached + other.cached
        )


class Text(Struct):
    text: str


class Echo(Struct):
    """The prompt, given back. It is not the model's output, so no stop string or parser sees it."""

    text: str


class Reasoning(Struct):
    text: str


class CallStart(Struct):
    index: int
    id: str
    name: str


class CallArguments(Struct):
    """A fragment of a call's arguments. Joined, the fragments of a complete call are a JSON object."""

    index: int
    text: str


class Scores(Struct):
    logprobs: list[Logprob]


class Extra(Struct):
    """Fields of the server's reply that chatshim does not own, on their way to the client."""

    reply: dict[str, Any]
    choice: dict[str, Any]


class Finish(Struct):
    """Always the last event of a generation that did not fail."""

    reason: FinishReason
    usage: Usage


Event = Text | Echo | Reasoning | CallStart | CallArguments | Scores | Extra | Finish
