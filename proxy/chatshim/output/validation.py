"""Checking a finished reply against what the client asked for."""

from msgspec import Struct

from chatshim.errors import ApiError
from chatshim.events import Reply
from chatshim.plan import Contract


class Fault(Struct):
    problem: str
    text: str
    tolerated: bool = False
    """Clients of a forced tool that is not strict repair its arguments themselves."""

    def error(self) -> ApiError:
        message = f"The model's reply failed validation: {self.problem}"
        return ApiError(422, message, code="json_validation_failed", details={"failed_generation": self.text})


def find_fault(contract: Contract, reply: Reply) -> Fault | None:
    if reply.reason not in ("stop", "tool_calls"):
        return None
    calls = reply.calls
    faults = [
        Fault(f"the arguments of {call.name}: {problem}", call.arguments, call.name not in contract.strict)
        for call in calls
        if call.name in contract.calls and (problem := contract.calls[call.name].fault(call.arguments))
    ]
    if contract.call_required and not (calls and all(call.name in contract.calls for call in calls)):
        return Fault(f"it must be a call to {' or '.join(contract.calls)}", reply.text)
    if contract.answer and not calls and (problem := contract.answer.fault(reply.text)):
        return Fault(problem, reply.text)
    return min(faults, key=lambda fault: fault.tolerated, default=None)
