"""Makes the plans that follow from an earlier one: further choices, continuations and retries."""

import msgspec
from msgspec.structs import replace

from chatshim.events import Reply
from chatshim.markers import ZERO_WIDTH_SPACE, insert
from chatshim.plan import Plan, ReasoningBudget, ServerChat, TextPrompt, ValidationFailure
from chatshim.policy.chat import plan_chat
from chatshim.profile import Profile
from chatshim.request import Change, Message, Request

QUOTED_CHARACTERS = 2000
"""How much of a failed reply the model is shown again."""

_STOPPED_EARLY = Change("thoughts-closed", "The model stopped inside its thoughts, so they were closed.")
_BUDGET_SPENT = Change("reasoning-budget", "The reasoning used up its budget, so it was closed.")
_NEW_TURN = Change(
    "prefill", "The model had nothing to add to the last assistant turn, so it starts a new one."
)
_RETRIED = Change("json-retry", "A reply failed validation, so the model was asked again.")
_NOT_RUN = "The call was not run, since another one was refused. Make it again."


def nth_choice(plan: Plan, number: int) -> Plan:
    return replace(plan, request=_reseeded(plan.request, number)) if number else plan


def _reseeded(request: Request, step: int) -> Request:
    if request.sampling.get("seed", -1) == -1:
        return request
    return replace(request, sampling={**request.sampling, "seed": (request.sampling["seed"] + step) % 2**63})


def continuation_plan(plan: Plan, reply: Reply, tokens: int, profile: Profile) -> Plan | None:
    """Returns a plan for the rest of a reply that ended, after `tokens` tokens, before it had an answer."""
    if reply.over_budget:
        return _after_budget(plan, reply.reasoning, tokens, profile)
    if reply.reason != "stop" or reply.has_answer or reply.met_stop:
        return None
    if _binds_all(plan):
        is_open = plan.parser_config and plan.parser_config.thinking != "closed"
        return _close_reasoning(plan, reply.reasoning, tokens, profile, _STOPPED_EARLY) if is_open else None
    request = plan.request
    unasked = request.continue_final_message is None and request.add_generation_prompt is None
    if unasked and not reply.reasoning and _is_prefill(plan):
        return plan_chat(replace(request, continue_final_message=False, changes=[_NEW_TURN]), profile)
    return None


def _after_budget(plan: Plan, reasoning: str, tokens: int, profile: Profile) -> Plan | None:
    if not (plan.budget and plan.budget.closings):
        return None
    spent = ReasoningBudget(0, closings=plan.budget.closings - 1)
    if isinstance(plan.prompt, ServerChat):
        # A chat route cannot be relied on to continue a turn after its reasoning.
        plan = plan_chat(plan.request, profile, must_render=True)
    rest = _close_reasoning(replace(plan, budget=spent), reasoning, tokens, profile, _BUDGET_SPENT)
    # Opening the answer rules a call out, so beside tools it is the last resort.
    return _open_answer(rest) if rest and not (rest.request.tools and spent.closings) else rest


def _open_answer(plan: Plan) -> Plan:
    """Starts the answer's message, in a format where the model could start one of reasoning instead."""
    prompt, parser_config = plan.prompt, plan.parser_config
    if not (parser_config and isinstance(prompt, TextPrompt)) or _binds_all(plan):
        return plan
    output_syntax = parser_config.format.output_syntax
    if not (output_syntax.reasoning and output_syntax.reasoning.turn_opener and output_syntax.wrapper.open):
        return plan
    opened = prompt.extended(output_syntax.wrapper.open)
    return replace(plan, prompt=opened, parser_config=replace(parser_config, continued=True), grammar=None)


def _close_reasoning(
    plan: Plan, reasoning: str, tokens: int, profile: Profile, change: Change
) -> Plan | None:
    """Returns the plan for the answer: its prompt ends with the reasoning so far and the closing marker."""
    request, prompt, parser_config = plan.request, plan.prompt, plan.parser_config
    if not (parser_config and isinstance(prompt, TextPrompt)):
        return None
    opener = "" if parser_config.thinking == "open" else parser_config.format.open_reasoning
    # The white space after the marker is the model's to write, as where a server forces the marker.
    closer = parser_config.format.close_reasoning.rstrip()
    limit = None if request.max_tokens is None else max(request.max_tokens - tokens, 0)
    return replace(
        plan,
        request=replace(request, max_tokens=limit),
        prompt=prompt.extended(opener + _quoted(reasoning, profile) + closer),
        changes=[change],
        parser_config=replace(parser_config, thinking="closed", continued=False),
        grammar=plan.constraints.grammars["closed"] if plan.constraints and plan.grammar else None,
        echo=None,
    )


def _is_prefill(plan: Plan) -> bool:
    request = plan.request
    final = request.messages[-1] if request.messages else None
    asked_to_close = request.continue_final_message is False or request.add_generation_prompt
    closed = asked_to_close or _binds_all(plan)
    return bool(final and final.role == "assistant" and not final.tool_calls and not closed)


def _binds_all(plan: Plan) -> bool:
    return bool(plan.constraints and plan.constraints.binds_all)


def retry(first: Plan, reply: Reply, failure: ValidationFailure, attempt: int, profile: Profile) -> Plan:
    """Returns a new attempt's plan. It tells the model what was wrong, if the reply was a whole turn."""
    request = replace(_reseeded(first.request, attempt * first.request.n), changes=[_RETRIED])
    if request.messages is None or (_is_prefill(first) and not failure.in_calls):
        return replace(first, request=request, changes=[_RETRIED])
    plan = plan_chat(
        request, profile, feedback=_feedback(reply, failure, profile), must_call=failure.in_calls
    )
    return replace(plan, echo=first.echo)


def _feedback(reply: Reply, failure: ValidationFailure, profile: Profile) -> list[Message]:
    """Returns the turns that report a failure. Models correct a call best when a tool result refuses it."""
    problem = _quoted(failure.problem, profile)
    calls = tuple(replace(call, arguments=_quoted(call.arguments, profile)) for call in reply.calls)
    can_be_shown = all(
        len(call.arguments) <= QUOTED_CHARACTERS and _is_json(call.arguments) for call in calls
    )
    if failure.call and can_be_shown:
        refused = f"The call was refused: {problem}\nCorrect that, and call again."
        results = [
            Message("tool", refused if call.id == failure.call.id else _NOT_RUN, tool_call_id=call.id)
            for call in calls
        ]
        return [Message("assistant", _quoted(reply.text, profile), tool_calls=calls), *results]
    return [
        Message("assistant", _quoted(failure.text[:QUOTED_CHARACTERS], profile) or "(no answer)"),
        Message("user", f"That reply was refused: {problem}\nCorrect that, and answer again."),
    ]


def _quoted(text: str, profile: Profile) -> str:
    """Breaks special tokens in the model's own text, so they neither end a turn nor count as the client's."""
    return insert(ZERO_WIDTH_SPACE, text, profile.special_tokens.places(text))


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return False
    return True
