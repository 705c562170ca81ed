"""The rules about reasoning: the template's switches, stop strings, and who enforces a budget."""

from typing import Any

from msgspec.structs import replace

from chatshim.plan import Plan, ReasoningBudget, ServerChat
from chatshim.policy.route import rendering_obstacle
from chatshim.profile import Profile, Templating
from chatshim.request import Change, Request


def thinking_variables(
    request: Request, templating: Templating | None, changes: list[Change]
) -> dict[str, Any]:
    """Returns the template variables for a request's `reasoning_effort` and `enable_thinking`."""
    enabled = request.enable_thinking
    if templating is None:
        return {} if enabled is None else {"enable_thinking": enabled}
    asked = {}
    if request.reasoning_effort:
        asked["reasoning_effort"] = templating.reply.switches(request.reasoning_effort)
    if enabled is not None:
        off = templating.reply.switches("none")
        on = {name: True for name, value in off.items() if value is False}
        asked["enable_thinking"] = on if enabled else off
    variables: dict[str, Any] = {}
    for field, switches in asked.items():
        variables |= switches
        if switches:
            changes.append(Change("reasoning-effort", f"'{field}' set {', '.join(switches)}."))
        else:
            changes.append(Change.no_effect(field, "the template has no such switch"))
    return variables


def must_find_reasoning(request: Request, profile: Profile) -> bool:
    """Whether a budget or a stop string needs chatshim to parse the reasoning on the server's chat route."""
    if profile.model_info.budget_fields or profile.model_info.grammar_gate:
        return False
    if not (profile.templating and profile.templating.reply.reasoning_format):
        return False
    return request.reasoning_budget is not None or bool(request.stop)


def with_answer_stops(plan: Plan) -> Plan:
    """Keeps a client's stop strings from matching in the reasoning."""
    parser_config = plan.parser_config
    if plan.request.stop and parser_config and parser_config.thinking != "closed":
        # The parser consumes the format's markers, so a stop that is one must be matched before it.
        markers = {*parser_config.format.markers, *parser_config.format.stops}
        plan.answer_stops = tuple(stop for stop in plan.stops if stop not in markers)
        plan.stops = tuple(stop for stop in plan.stops if stop in markers)
    return plan


def with_budget(plan: Plan, profile: Profile) -> Plan:
    """Leaves a reasoning budget to chatshim where it made the prompt, and else to the server if that can."""
    request, native = plan.request, profile.model_info.budget_fields
    if (tokens := request.reasoning_budget) is None:
        return plan
    is_rendered = request.messages is not None and not isinstance(plan.prompt, ServerChat)
    if native and not is_rendered:
        fields: dict[str, Any] = dict.fromkeys(native, tokens)
        if request.reasoning_budget_message:
            fields["reasoning_budget_message"] = request.reasoning_budget_message
        plan.request = replace(request, extra=request.extra | fields)
    elif not (plan.parser_config and plan.parser_config.format.reasoning_format):
        reason = "neither chatshim nor the server can find reasoning here"
        plan.changes.append(Change.no_effect("thinking_budget_tokens", reason))
    elif obstacle := rendering_obstacle(request, profile):
        reason = f"the server has no budget of its own, and {obstacle.reason}"
        plan.changes.append(Change.no_effect("thinking_budget_tokens", reason))
    else:
        plan.budget = ReasoningBudget(tokens, request.reasoning_budget_message)
    return plan
