"""One generation's output, on its way from the server's events to the client's."""

from chatshim.events import CallStart, Event, FinishReason, Logprob, Reasoning, Scores, Text
from chatshim.output.stops import Stops
from chatshim.plan import Plan


class Output:
    def __init__(self, plan: Plan) -> None:
        self.events: list[Event] = []
        """What is ready for the client. The consumer empties it."""
        self.cut = False
        """The reply is over, whatever more the server has."""
        self._plan = plan
        self._stops = Stops(plan.stops)
        self._scores: list[Logprob] = []
        self._calls = 0
        self._excess = False
        self._reader = None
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
            if text and self._reader:
                self._pass(self._reader.feed(text))
            elif text:
                self.events.append(event if text is event.text else Text(text))
        elif type(event) is Scores:
            self._scores += event.logprobs
        else:
            self._pass([event])

    def finish(self, reason: FinishReason) -> FinishReason:
        """Let go of all that was held back. Given the server's reason, returns the reply's."""
        reason = "stop" if self.cut else reason
        held = "" if self.cut else self._stops.held
        if self._scores:
            self._release_scores()
        if self._reader:
            self._pass(self._reader.feed(held) if held else [])
            self._pass(self._reader.close(cut=reason == "length"))
            if self._reader.unfinished and not self._excess:
                return "length"
        elif held:
            self.events.append(Text(held))
        if reason in ("stop", "tool_calls"):
            return "tool_calls" if self._calls else "stop"
        return reason

    def _stop(self, stop: str) -> str:
        """Ends the reply, and returns as much of the stop string as stays in it."""
        self.cut = True
        request = self._plan.request
        kept = stop if request.include_stop and stop in request.stop else ""
        dropped = len(self._stops.held) - len(kept)
        while (
            self._scores
            and not self._plan.scores_prompt
            and (dropped := dropped - len(self._scores[-1].token)) >= 0
        ):
            self._scores.pop()
        return kept

    def _release_scores(self) -> None:
        self.events.append(Scores(self._scores))
        self._scores = []

    def _pass(self, events: list[Event]) -> None:
        request = self._plan.request
        for event in events:
            if type(event) is CallStart:
                if self._calls and not request.parallel_tool_calls:
                    self.cut = self._excess = True
                self._calls += 1
            if not self._excess and (request.include_reasoning or type(event) is not Reasoning):
                self.events.append(event)
