"""Checks a finished reply against what the client asked for."""

from chatshim.events import Reply
from chatshim.plan import OutputConstraints, Plan, ValidationFailure
from chatshim.request import ToolCall


def validate_reply(plan: Plan, reply: Reply) -> ValidationFailure | None:
    """Returns how a reply fails, if it does. One that the token limit cut passes, as it ends in `length`."""
    if reply.unreadable:
        return ValidationFailure("it holds a tool call that cannot be read", reply.unreadable, in_calls=True)
    constraints = plan.constraints
    if constraints is None or reply.reason not in ("stop", "tool_calls"):
        return None
    calls = reply.calls
    if constraints.call_required and not calls:
        return ValidationFailure(_wrong_tool(constraints), reply.text, in_calls=True)
    if constraints.answer and not calls:
        if reply.reasoning and not reply.text:
            return ValidationFailure("it ended before its answer began", "")
        if problem := constraints.answer.find_error(reply.text):
            return ValidationFailure(problem, reply.text)
    checks_all = constraints.call_required or plan.lacks_call_grammar
    failures = (
        _validate_call(constraints, call) for call in calls if checks_all or call.name in constraints.strict
    )
    return min(filter(None, failures), key=lambda failure: failure.tolerated, default=None)


def _validate_call(constraints: OutputConstraints, call: ToolCall) -> ValidationFailure | None:
    if call.name not in constraints.calls:
        problem, tolerated = _wrong_tool(constraints), not constraints.call_required
    elif detail := constraints.calls[call.name].find_error(call.arguments):
        problem, tolerated = f"the arguments of {call.name}: {detail}", call.name not in constraints.strict
    else:
        return None
    return ValidationFailure(problem, call.arguments, call, tolerated, in_calls=True)


def _wrong_tool(constraints: OutputConstraints) -> str:
    return f"it must be a call to {' or '.join(constraints.calls)}"
