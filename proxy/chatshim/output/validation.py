"""Checking a finished reply against what the client asked for."""

from chatshim.events import Reply
from chatshim.plan import Contract, Fault, Plan
from chatshim.request import ToolCall


def find_fault(plan: Plan, reply: Reply) -> Fault | None:
    """A reply that the limit cut has none, since its finish reason says that it is not complete."""
    if reply.unreadable:
        return Fault("it holds a tool call that cannot be read", reply.unreadable, in_calls=True)
    contract = plan.contract
    if contract is None or reply.reason not in ("stop", "tool_calls"):
        return None
    calls = reply.calls
    if contract.call_required and not calls:
        return Fault(_wrong_tool(contract), reply.text, in_calls=True)
    if contract.answer and not calls:
        if reply.reasoning and not reply.text:
            return Fault("it ended before its answer began", "")
        if wrong := contract.answer.fault(reply.text):
            return Fault(wrong, reply.text)
    checks_all = contract.call_required or plan.lacks_call_grammar
    faults = (_call_fault(contract, call) for call in calls if checks_all or call.name in contract.strict)
    return min(filter(None, faults), key=lambda fault: fault.tolerated, default=None)


def _call_fault(contract: Contract, call: ToolCall) -> Fault | None:
    if call.name not in contract.calls:
        problem, tolerated = _wrong_tool(contract), not contract.call_required
    elif wrong := contract.calls[call.name].fault(call.arguments):
        problem, tolerated = f"the arguments of {call.name}: {wrong}", call.name not in contract.strict
    else:
        return None
    return Fault(problem, call.arguments, call, tolerated, in_calls=True)


def _wrong_tool(contract: Contract) -> str:
    return f"it must be a call to {' or '.join(contract.calls)}"
