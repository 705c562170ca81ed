"""Counts reasoning tokens against a budget, and puts reasoning back into the content on request."""

from chatshim.events import CallStart, Event, Finish, Reasoning, Text
from chatshim.parsers.reply_format import ReplyFormat


class ReasoningCounter:
    """Counts the tokens of the reasoning that a reply starts with, without the markers round it."""

    def __init__(self, budget: int | None, *, is_done: bool) -> None:
        self.tokens = 0
        self.is_exact = True
        """False if the reasoning ended in a chunk of several tokens, all of which `tokens` counts."""
        self.is_done = is_done
        """The answer has begun, or there can be no reasoning."""
        self.generated = 0
        """How many tokens were generated up to the last chunk."""
        self.start = 0
        """How many tokens were generated before the reasoning."""
        self._budget = budget

    def admit(self, events: list[Event], generated: int) -> bool:
        """Counts the events parsed from one chunk, or returns False if they would exceed the budget.

        `generated` is how many tokens the server has generated, that chunk's included.
        """
        new, self.generated = generated - self.generated, generated
        if events and type(events[0]) is Reasoning:
            if self._budget is not None and generated - self.start > self._budget:
                return False
            self.tokens = generated - self.start
            if new:
                self.is_exact = new == 1
        elif not self.tokens:
            self.start = generated
        self.is_done = bool(events) and type(events[-1]) is not Reasoning
        return True


class InlineReasoning:
    """Turns one choice's reasoning into content, between the markers that the model writes round it."""

    def __init__(self, reply_format: ReplyFormat) -> None:
        self._format = reply_format
        self._is_open = False

    def convert(self, events: list[Event]) -> list[Event]:
        converted: list[Event] = []
        for event in events:
            if type(event) is Reasoning:
                converted.append(
                    Text(event.text if self._is_open else self._format.open_reasoning + event.text)
                )
                self._is_open = True
                continue
            if self._is_open and (isinstance(event, (Text, CallStart)) or event == Finish("stop")):
                self._is_open = False
                converted.append(Text(self._format.close_reasoning))
            converted.append(event)
        return converted
