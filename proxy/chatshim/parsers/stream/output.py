"""One generation's output, on its way from the server's events to the client's."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from chatshim.events import (
    CallStart,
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
from chatshim.parsers.stream.reasoning import ReasoningCounter
from chatshim.parsers.stream.stops import AnswerStops, Stops
from chatshim.plan import Plan


class Output:
    def __init__(self, plan: Plan) -> None:
        self.reply = Reply()
        """What has been taken. With nothing to validate, only as far as shows that the model answered."""
        self.cut = False
        """The reply is over, whatever more the server has."""
        self.generated: Callable[[], int] = int
        """Returns how many tokens the server has generated so far."""
        self.counter = ReasoningCounter(
            plan.budget.tokens if plan.budget else None, is_done=not plan.may_reason
        )
        self._plan = plan
        self._events: list[Event] = []
        self._stops = (
            Stops(plan.strip_suffixes, only_at_end=True) if plan.strip_suffixes else Stops(plan.stops)
        )
        self._answer_stops = (
            AnswerStops(plan.answer_stops, plan.request.include_stop) if plan.answer_stops else None
        )
        self._cut_by_parser = False
        self._scores: list[Logprob] = []
        self._calls = 0
        self._excess = False
        self._reader = None
        self._unread: list[str] = []
        # Reading all at once costs less, where nobody waits for the parts and no call can end the reply.
        self._reads_last = not plan.request.stream and plan.request.may_call_several
        if reading := plan.parser_config:
            constrained = bool(plan.constraints and plan.constraints.answer)
            self._reader = reading.format.parser(
                reading.thinking, reading.tools, constrained=constrained, continued=reading.continued
            )

    def add(self, event: Event) -> None:
        if self.cut:
            return
        if type(event) is Text:
            text = self._stops.feed(event.text)
            if self._stops.matched is not None:
                text += self._stop(self._stops)
            if self._answer_stops or not self.counter.is_done:
                self._pass(self._screen(self._parse(text), self.generated()))
                return
            if self._scores and (self.cut or not self._stops.held):
                self._release_scores()
            if not text:
                return
            if self._reads_last:
                self._unread.append(text)
            elif self._reader:
                self._pass(self._reader.feed(text))
            else:
                self._events.append(event if text is event.text else Text(text))
        elif type(event) is Logprobs:
            self._scores += event.logprobs
        elif isinstance(event, (Extra, Echo)):
            self._events.append(event)
        else:
            generated = self.generated()
            if not self.counter.tokens:  # A server that parses the reasoning sends nothing for its opener.
                self.counter.start = max(generated - 1, 0)
            self._pass(self._screen([event], generated))

    def take(self) -> list[Event]:
        """What is ready for the client."""
        events, self._events = self._events, []
        if self._plan.constraints or self._calls or not self.reply.has_answer:
            self.reply.add(events)
        return events

    def finish(self, reason: FinishReason) -> list[Event]:
        """Given the server's reason, completes `reply` and returns all that was not yet taken."""
        if not self._cut_by_parser:
            rest = self._parse("".join(self._unread) + self._stops.rest())
            if self._reader:
                rest += self._reader.close(cut=self.reply.met_stop or (reason == "length" and not self.cut))
            rest = self._screen(rest, self.counter.generated)
            if self._answer_stops:
                rest += self._answer_stops.release()
            if self._scores:
                self._release_scores()
            self._pass(rest)
            self.reply.unreadable = self._unreadable_call()
        if self.cut:
            reason = "length" if self.reply.over_budget else "stop"
        events = self.take()
        if reason in ("stop", "tool_calls"):
            reason = "length" if self._ends_inside_call() else "tool_calls" if self._calls else "stop"
        self.reply.reason = reason
        return events

    def usage(self, reported: Usage) -> Usage:
        """Returns the server's usage with the reasoning tokens, and without any that exceeded the budget."""
        counter = self.counter
        if self.reply.over_budget:
            return replace(reported, completion=counter.start + counter.tokens, reasoning=counter.tokens)
        return replace(reported, reasoning=reported.reasoning or counter.tokens)

    def _parse(self, text: str) -> list[Event]:
        if not text:
            return []
        return self._reader.feed(text) if self._reader else [Text(text)]

    def _screen(self, events: list[Event], generated: int) -> list[Event]:
        """Returns what the reasoning budget and the answer's stop strings leave of one chunk's events."""
        if not (self.counter.is_done or self.counter.admit(events, generated)):
            self.cut = self._cut_by_parser = self.reply.over_budget = True
            self._scores.clear()
            message = self._plan.budget and self._plan.budget.message
            return [Reasoning(message)] if message else []
        stops = self._answer_stops
        if stops:
            events = stops.feed_events(events)
            if stops.matched is not None:
                self._cut_by_parser = True
                self._stop(stops)
        if self._scores and (self.cut or not (self._stops.held or (stops and stops.held))):
            self._release_scores()
        return events

    def _unreadable_call(self) -> str:
        """A server may apply a stop string without saying so. A call that it cut is only unfinished."""
        reader = self._reader
        if (
            not reader
            or self._excess
            or self._cut_by_parser
            or (reader.unfinished and self._plan.request.stop)
        ):
            return ""
        return reader.unreadable

    def _ends_inside_call(self) -> bool:
        if self._excess:
            return False
        if (
            self._reader
            and self._plan.parser_config
            and self._plan.parser_config.tools
            and not self._cut_by_parser
        ):
            return self._reader.unfinished
        # A stop string may have cut the call, and a server's own parser may report a cut one as finished.
        return bool(self._calls) and _is_cut_short(self.reply.calls[-1].arguments)

    def _stop(self, stops: Stops) -> str:
        """Ends the reply, and returns as much of the stop string as stays in it."""
        self.cut = True
        request, stop = self._plan.request, stops.matched or ""
        self.reply.met_stop = stop in request.stop
        kept = stop if request.include_stop and self.reply.met_stop else ""
        dropped = len(stops.held) - len(kept)
        while (
            self._scores
            and not self._plan.wants_prompt_logprobs
            and (dropped := dropped - len(self._scores[-1].token)) >= 0
        ):
            self._scores.pop()
        return kept

    def _release_scores(self) -> None:
        self._events.append(Logprobs(self._scores))
        self._scores = []

    def _pass(self, events: list[Event]) -> None:
        request = self._plan.request
        for event in events:
            if type(event) is CallStart:
                if self._calls and not request.may_call_several:
                    self.cut = self._excess = True
                self._calls += 1
            if type(event) is Reasoning and not request.include_reasoning:
                self.reply.add([event])
            elif not self._excess:
                self._events.append(event)


def _is_cut_short(arguments: str) -> bool:
    try:
        msgspec.json.decode(arguments or "{}")
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error)
    return False
