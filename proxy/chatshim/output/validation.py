"""Checking a finished reply against what the client asked for."""

from chatshim.events import Reply
from chatshim.plan import Contract, Fault


def find_fault(contract: Contract, reply: Reply) -> Fault | None:
    """A reply that the limit cut has none, since its finish reason says that it is not complete."""
    if reply.reason not in ("stop", "tool_calls"):
        return None
    calls = reply.calls
    if contract.call_required:
        stray = next((call for call in calls if call.name not in contract.calls), None)
        if stray or not calls:
            problem = f"it must be a call to {' or '.join(contract.calls)}"
            return Fault(problem, stray.arguments if stray else reply.text, stray)
    if contract.answer and not calls:
        if reply.reasoning and not reply.text:
            return Fault("it ended before its answer began", "")
        if wrong := contract.answer.fault(reply.text):
            return Fault(wrong, reply.text)
    faults = [
        Fault(
            f"the arguments of {call.name}: {wrong}", call.arguments, call, call.name not in contract.strict
        )
        for call in calls
        if call.name in contract.calls and (wrong := contract.calls[call.name].fault(call.arguments))
    ]
    return min(faults, key=lambda fault: fault.tolerated, default=None)
