"""One generation's output, on its way from the server's events to the client's."""

import msgspec

from chatshim.events import CallStart, Event, FinishReason, Logprob, Reasoning, Reply, Scores, Text
from chatshim.output.stops import Stops
from chatshim.plan import Plan


class Output:
    def __init__(self, plan: Plan) -> None:
        self.reply = Reply()
        """What has been taken. With nothing to validate, only as far as shows that the model answered."""
        self.cut = False
        """The reply is over, whatever more the server has."""
        self._plan = plan
        self._events: list[Event] = []
        self._stops = Stops(plan.trailers, only_at_end=True) if plan.trailers else Stops(plan.stops)
        self._scores: list[Logprob] = []
        self._calls = 0
        self._excess = False
        self._reader = None
        self._unread: list[str] = []
        # Reading all at once costs less, where nobody waits for the parts and no call can end the reply.
        self._reads_last = not plan.request.stream and plan.request.may_call_several
        if reading := plan.reading:
            constrained = bool(plan.contract and plan.contract.answer)
            self._reader = reading.format.reader(
                reading.thinking, reading.tools, constrained=constrained, continued=reading.continued
            )

    def add(self, event: Event) -> None:
        if self.cut:
            return
        if type(event) is Text:
            text = self._stops.feed(event.text)
            if self._stops.matched is not None:
                text += self._stop(self._stops.matched)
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
        elif type(event) is Scores:
            self._scores += event.logprobs
        else:
            self._pass([event])

    def take(self) -> list[Event]:
        """What is ready for the client."""
        events, self._events = self._events, []
        if self._plan.contract or self._calls or not self.reply.has_answer:
            self.reply.add(events)
        return events

    def finish(self, reason: FinishReason) -> list[Event]:
        """Given the server's reason, completes `reply` and returns all that was not yet taken."""
        reason = "stop" if self.cut else reason
        held = "".join(self._unread) + self._stops.rest()
        if self._scores:
            self._release_scores()
        if self._reader:
            self._pass(self._reader.feed(held) if held else [])
            self._pass(self._reader.close(cut=reason == "length"))
        elif held:
            self._events.append(Text(held))
        events = self.take()
        if reason in ("stop", "tool_calls"):
            reason = "length" if self._ends_inside_call() else "tool_calls" if self._calls else "stop"
        self.reply.reason = reason
        return events

    def _ends_inside_call(self) -> bool:
        if self._excess:
            return False
        if self._reader:
            return self._reader.unfinished
        # A server's own parser may report a call that the limit cut as a finished one.
        return bool(self._calls) and _is_cut_short(self.reply.calls[-1].arguments)

    def _stop(self, stop: str) -> str:
        """Ends the reply, and returns as much of the stop string as stays in it."""
        self.cut = True
        request = self._plan.request
        self.reply.met_stop = stop in request.stop
        kept = stop if request.include_stop and self.reply.met_stop else ""
        dropped = len(self._stops.held) - len(kept)
        while (
            self._scores
            and not self._plan.scores_prompt
            and (dropped := dropped - len(self._scores[-1].token)) >= 0
        ):
            self._scores.pop()
        return kept

    def _release_scores(self) -> None:
        self._events.append(Scores(self._scores))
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
