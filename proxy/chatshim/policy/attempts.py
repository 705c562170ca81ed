"""The plans that follow from another: further choices, continuations and retries."""

from msgspec.structs import replace

from chatshim.events import Reply
from chatshim.plan import Plan, TextPrompt
from chatshim.policy.chats import plan_chat
from chatshim.profile import Profile
from chatshim.request import Change, Message, Request

QUOTED_CHARACTERS = 2000
"""How much of a failed reply the model is shown again."""


def nth_choice(plan: Plan, number: int) -> Plan:
    return replace(plan, request=_reseeded(plan.request, number)) if number else plan


def _reseeded(request: Request, step: int) -> Request:
    if "seed" not in request.sampling:
        return request
    return replace(request, sampling={**request.sampling, "seed": (request.sampling["seed"] + step) % 2**63})


def carry_on(plan: Plan, reply: Reply, tokens: int, profile: Profile) -> Plan | None:
    """The rest of a reply in which the model, after so many tokens, stopped before it had answered."""
    if reply.reason != "stop" or reply.has_answer:
        return None
    request, prompt, reading, contract = plan.request, plan.prompt, plan.reading, plan.contract
    if (
        contract
        and contract.binds_all
        and reading
        and reading.thinking != "closed"
        and isinstance(prompt, TextPrompt)
    ):
        limit = None if request.max_tokens is None else max(request.max_tokens - tokens, 0)
        opener = reading.format.open_thoughts if reading.thinking == "possible" else ""
        thoughts = opener + reply.reasoning + reading.format.close_thoughts
        return replace(
            plan,
            request=replace(request, max_tokens=limit),
            prompt=replace(prompt, pieces=[*prompt.pieces[:-1], prompt.pieces[-1] + thoughts]),
            changes=[
                Change("thoughts-closed", "The model stopped inside its thoughts, so they were closed.")
            ],
            reading=replace(reading, thinking="closed"),
            grammar=contract.grammars["closed"],
        )
    unasked = request.continue_final_message is None and request.add_generation_prompt is None
    if unasked and not reply.reasoning and _is_prefill(plan):
        change = Change(
            "prefill", "The model had nothing to add to the last assistant turn, so it starts a new one."
        )
        return plan_chat(replace(request, continue_final_message=False, changes=[change]), profile)
    return None


def _is_prefill(plan: Plan) -> bool:
    final = plan.request.messages[-1] if plan.request.messages else None
    closed = plan.contract and plan.contract.binds_all
    return bool(final and final.role == "assistant" and not final.tool_calls and not closed)


def retry(first: Plan, failed: str, fault: str, attempt: int, profile: Profile) -> Plan:
    """A new attempt, which tells the model what was wrong if there is a chat to tell it in."""
    request = _reseeded(first.request, attempt * first.request.n)
    change = Change("json-retry", "A reply failed validation, so the model was asked again.")
    if request.messages is None:
        return replace(first, request=request, changes=[change])
    told = [
        Message("assistant", failed[:QUOTED_CHARACTERS] or "(no answer)"),
        Message("user", f"That reply was refused: {fault}\nAnswer again, and correct that."),
    ]
    again = replace(
        request,
        messages=[*request.messages, *told],
        continue_final_message=False,
        changes=[change],
        trusted=False,
    )
    return replace(plan_chat(again, profile), echo=first.echo)
