"""Parses one generation, chunk by chunk, and decides where and why its reply ends."""

import msgspec
from msgspec.structs import replace

from chatshim.events import (
    CallStart,
    Chunk,
    Echo,
    Event,
    Extra,
    FinishReason,
    Logprob,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    Usage,
)
from chatshim.parsers.output_parser import OutputParser
from chatshim.parsers.stream.reasoning import ReasoningCounter
from chatshim.parsers.stream.stops import AnswerStops, Stops
from chatshim.request import Request


class StreamConfig(msgspec.Struct, kw_only=True):
    """How to parse one generation. `Plan` describes the fields that it shares with this."""

    request: Request
    parser: OutputParser | None
    """A new parser for the model's format, or None if the text is to stay as it is."""
    parses_calls: bool
    is_validated: bool
    stops: tuple[str, ...]
    answer_stops: tuple[str, ...]
    strip_suffixes: tuple[str, ...]
    may_reason: bool
    budget: int | None
    budget_message: str
    wants_prompt_logprobs: bool


class StreamParser:
    """Takes a server's chunks with `feed`, and gives the client's events with `take` and `finish`."""

    def __init__(self, config: StreamConfig) -> None:
        self.reply = Reply()
        """The events taken so far. Unless it is to be validated, it may lack all but the answer's start."""
        self.server_reason: FinishReason | None = None
        self.is_cut = False
        """The reply is over, whatever more the server generates."""
        self._config = config
        self._parser = config.parser
        self._server_usage = Usage()
        self._counter = ReasoningCounter(config.budget, is_done=not config.may_reason)
        self._stops = Stops(config.strip_suffixes or config.stops, only_at_end=bool(config.strip_suffixes))
        self._answer_stops = (
            AnswerStops(config.answer_stops, config.request.include_stop) if config.answer_stops else None
        )
        self._events: list[Event] = []
        self._logprobs: list[Logprob] = []
        self._calls = 0
        self._has_excess_call = False
        self._is_cut_after_parsing = False
        # Parsing all at once costs less, where nobody waits for the parts and no call can end the reply.
        self._parses_at_end = not config.request.stream and config.request.may_call_several
        self._unparsed: list[str] = []

    def feed(self, chunks: list[Chunk]) -> None:
        """Parses chunks. Those after a cut do not count in the usage, unless the server had finished."""
        for chunk in chunks:
            self._server_usage, self.server_reason = chunk.usage, chunk.reason
            for event, generated in chunk.events:
                if not self.is_cut:
                    self._add(event, generated)
            if self.is_cut and not self.server_reason:
                return

    def take(self) -> list[Event]:
        """Returns the events that have become ready for the client."""
        events, self._events = self._events, []
        if self._config.is_validated or self._calls or not self.reply.has_answer:
            self.reply.add(events)
        return events

    def finish(self) -> list[Event]:
        """Completes `reply`, and returns all the events that were not yet taken."""
        reason, reply = self.server_reason or "stop", self.reply
        if not self._is_cut_after_parsing:
            rest = self._parse("".join(self._unparsed) + self._stops.rest())
            if self._parser:
                rest += self._parser.close(
                    cut=bool(reply.met_stop) or (reason == "length" and not self.is_cut)
                )
            rest = self._apply_limits(rest, self._counter.generated)
            if self._answer_stops:
                rest += self._answer_stops.release()
            if self._logprobs:
                self._release_logprobs()
            self._queue(rest)
            reply.unreadable = self._unreadable_call()
        if self.is_cut:
            reason = "length" if reply.over_budget else "stop"
        events = self.take()
        if reason in ("stop", "tool_calls"):
            reason = "length" if self._ends_inside_call() else "tool_calls" if self._calls else "stop"
        reply.reason = reason
        return events

    def usage(self) -> Usage:
        """Returns the server's usage with the reasoning tokens, and without any that exceeded the budget."""
        counter, reported = self._counter, self._server_usage
        if self.reply.over_budget:
            return replace(reported, completion=counter.start + counter.tokens, reasoning=counter.tokens)
        return replace(reported, reasoning=reported.reasoning or counter.tokens)

    @property
    def counted_reasoning_exactly(self) -> bool:
        """Whether the reasoning tokens in `usage` are exact, and not only an upper bound."""
        return self._counter.is_exact or self.reply.over_budget or bool(self._server_usage.reasoning)

    def _add(self, event: Event, generated: int) -> None:
        if type(event) is Text:
            text = self._stops.feed(event.text)
            if self._stops.matched is not None:
                text += self._cut_at(self._stops)
            if self._answer_stops or not self._counter.is_done:
                self._queue(self._apply_limits(self._parse(text), generated))
                return
            if self._logprobs and (self.is_cut or not self._stops.held):
                self._release_logprobs()
            if not text:
                return
            if self._parses_at_end:
                self._unparsed.append(text)
            elif self._parser:
                self._queue(self._parser.feed(text))
            else:
                self._events.append(event if text is event.text else Text(text))
        elif type(event) is Logprobs:
            self._logprobs += event.logprobs
        elif isinstance(event, (Extra, Echo)):
            self._events.append(event)
        else:
            if not self._counter.tokens:  # A server that parses the reasoning sends nothing for its opener.
                self._counter.start = max(generated - 1, 0)
            self._queue(self._apply_limits([event], generated))

    def _parse(self, text: str) -> list[Event]:
        if not text:
            return []
        return self._parser.feed(text) if self._parser else [Text(text)]

    def _apply_limits(self, events: list[Event], generated: int) -> list[Event]:
        """Returns what the reasoning budget and the answer's stop strings leave of one chunk's events."""
        if not (self._counter.is_done or self._counter.admit(events, generated)):
            self.is_cut = self._is_cut_after_parsing = self.reply.over_budget = True
            self._logprobs.clear()
            return [Reasoning(self._config.budget_message)] if self._config.budget_message else []
        if stops := self._answer_stops:
            events = stops.feed_events(events)
            if stops.matched is not None:
                self._is_cut_after_parsing = True
                self._cut_at(stops)
        if self._logprobs and (self.is_cut or not (self._stops.held or (stops and stops.held))):
            self._release_logprobs()
        return events

    def _cut_at(self, stops: Stops) -> str:
        """Ends the reply at the stop string that matched, and returns as much of it as the reply keeps."""
        self.is_cut = True
        request, stop = self._config.request, stops.matched or ""
        self.reply.met_stop = stop if stop in request.stop else ""
        kept = self.reply.met_stop if request.include_stop else ""
        if not self._config.wants_prompt_logprobs:
            dropped = len(stops.held) - len(kept)
            while self._logprobs and (dropped := dropped - len(self._logprobs[-1].token)) >= 0:
                self._logprobs.pop()
        return kept

    def _release_logprobs(self) -> None:
        self._events.append(Logprobs(self._logprobs))
        self._logprobs = []

    def _queue(self, events: list[Event]) -> None:
        """Makes events ready for the client, except hidden reasoning and calls beyond the one allowed."""
        request = self._config.request
        for event in events:
            if type(event) is CallStart:
                if self._calls and not request.may_call_several:
                    self.is_cut = self._has_excess_call = True
                self._calls += 1
            if type(event) is Reasoning and not request.include_reasoning:
                self.reply.add([event])
            elif not self._has_excess_call:
                self._events.append(event)

    def _unreadable_call(self) -> str:
        if not self._parser or self._has_excess_call or self._is_cut_after_parsing:
            return ""
        # A server may apply a stop string without saying so. A call that it cut is only unfinished.
        return "" if self._parser.unfinished and self._config.request.stop else self._parser.unreadable

    def _ends_inside_call(self) -> bool:
        if self._has_excess_call:
            return False
        if self._parser and self._config.parses_calls and not self._is_cut_after_parsing:
            return self._parser.unfinished
        # A stop string may have cut the call, and a server's own parser may report a cut one as finished.
        return bool(self._calls) and _is_truncated_json(self.reply.calls[-1].arguments)


def _is_truncated_json(arguments: str) -> bool:
    try:
        msgspec.json.decode(arguments or "{}")
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error)
    return False
