"""Keeps back the part of a streamed reply that may have to be generated again."""

from chatshim.events import CallStart, Event, Text
from chatshim.plan import Plan


def split_at_calls(plan: Plan, events: list[Event]) -> tuple[list[Event], list[Event]]:
    """Splits events where the calls begin. If a call is required, text counts as a failed one."""
    kinds = (CallStart, Text) if plan.constraints and plan.constraints.call_required else (CallStart,)
    start = next((at for at, event in enumerate(events) if type(event) in kinds), len(events))
    return events[:start], events[start:]


class CallHold:
    """Lets reasoning and prose through, and keeps everything from the first call on."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.held: list[Event] = []

    def release(self, events: list[Event]) -> list[Event]:
        """Takes the next events, and returns those that the client may have now."""
        ready, rest = ([], events) if self.held else split_at_calls(self._plan, events)
        self.held += rest
        return ready
