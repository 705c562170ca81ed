"""The events that make up a reply, independent of any client's or server's API."""

from typing import Any, Literal

from msgspec import Struct

from chatshim.request import ToolCall

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


class Logprob(Struct):
    token: str
    logprob: float | None
    """None for the first token of a prompt, which nothing predicts."""
    bytes: list[int] | None = None
    top: "list[Logprob] | None" = None


class Usage(Struct):
    prompt: int = 0
    completion: int = 0
    cached: int = 0
    reasoning: int = 0
    """How many of the completion's tokens are reasoning."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt + other.prompt,
            self.completion + other.completion,
            self.cached + other.cached,
            self.reasoning + other.reasoning,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return self + Usage(-other.prompt, -other.completion, -other.cached, -other.reasoning)


class Text(Struct):
    text: str


class Echo(Struct):
    """The prompt, repeated for the client. No stop string or parser applies to it."""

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


class Logprobs(Struct):
    logprobs: list[Logprob]


class Extra(Struct):
    """Fields of the server's reply that chatshim does not own, on their way to the client."""

    reply: dict[str, Any]
    choice: dict[str, Any]

    def absorb(self, later: "Extra") -> None:
        """Merges later fields in. A choice's lists grow, as vLLM's `token_ids` do; the rest is replaced."""
        self.reply.update(later.reply)
        for key, value in later.choice.items():
            if isinstance(value, list) and isinstance(self.choice.get(key), list):
                self.choice[key] += value
            else:
                self.choice[key] = [*value] if isinstance(value, list) else value


class PromptUsage(Struct):
    """The prompt's size. It is a reply's first event, if the request has `reports_prompt_first`."""

    usage: Usage


class Finish(Struct):
    """Always the last event of a generation that did not fail."""

    reason: FinishReason
    stop: str = ""
    """The client's stop string that ended it, if chatshim saw one."""


Event = Text | Echo | Reasoning | CallStart | CallArguments | Logprobs | Extra | PromptUsage | Finish


class Chunk(Struct):
    """One message of a server's reply, decoded, with the usage and finish reason that are known so far."""

    events: list[tuple[Event, int]]
    """Each event, with how many tokens had been generated up to it."""
    usage: Usage
    reason: FinishReason | None


class Reply:
    """The whole reply of one choice, collected from its events."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[CallStart] = []
        self._arguments: dict[int, list[str]] = {}
        self.has_answer = False
        self.echo = ""
        self.met_stop = ""
        """The client's stop string that ended it, if any did."""
        self.unreadable = ""
        """The text of a call that the model began but that cannot be read with certainty."""
        self.over_budget = False
        """It was cut off because its reasoning had used up the budget."""
        self.logprobs: list[Logprob] = []
        self.extra = Extra({}, {})
        self.reason: FinishReason | None = None

    def add(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Text):
                self._text.append(event.text)
                self.has_answer = True
            elif isinstance(event, Finish):
                self.reason, self.met_stop = event.reason, event.stop
            elif isinstance(event, Reasoning):
                self._reasoning.append(event.text)
            elif isinstance(event, CallArguments):
                self._arguments[event.index].append(event.text)
            elif isinstance(event, CallStart):
                self._calls.append(event)
                self.has_answer = True
                self._arguments[event.index] = []
            elif isinstance(event, Logprobs):
                self.logprobs += event.logprobs
            elif isinstance(event, Echo):
                self.echo = event.text
            elif isinstance(event, Extra):
                self.extra.absorb(event)

    @property
    def text(self) -> str:
        """The generated answer, without the echo."""
        return "".join(self._text)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    @property
    def calls(self) -> list[ToolCall]:
        return [ToolCall(call.id, call.name, "".join(self._arguments[call.index])) for call in self._calls]
