"""A request's plans, and the rules for a raw prompt in the order in which they apply."""

from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.plan import Plan, TextPrompt, TokenPrompt
from chatshim.policy import bos, output_constraints, special_tokens, unsupported_fields
from chatshim.policy.chat import plan_chat
from chatshim.policy.grammar_gate import skip_gate
from chatshim.policy.infill import fill_in
from chatshim.policy.reasoning import with_budget
from chatshim.policy.stops import with_stops
from chatshim.profile import Profile
from chatshim.request import Change, Message, Request


def plan(request: Request, profile: Profile, *, must_render: bool = False) -> list[Plan]:
    """One plan for a chat, or one for each prompt. `must_render` rules the server's chat route out."""
    if request.messages is not None:
        chat, final = plan_chat(request, profile, must_render=must_render), request.messages[-1]
        if request.echo and (final.role == "assistant" or request.add_generation_prompt is False):
            chat.echo = final.content
        return [chat]
    plans = [
        _plan_prompt(replace(request, prompts=[one]), one, profile, must_render) for one in request.prompts
    ]
    if request.echo:
        for one, prompt in zip(plans, request.prompts, strict=True):
            one.echo = prompt
    return plans


def _plan_prompt(request: Request, prompt: str | list[int], profile: Profile, must_render: bool) -> Plan:
    server = profile.server
    scored = request.echo and request.logprobs is not None
    if scored and not server.prompt_logprobs:
        message = (
            f"'echo' with 'logprobs' asks for the scores of the prompt, which {server.name} does not give."
        )
        raise BadRequest(message, "echo", "unsupported_parameter")
    if (
        profile.config.prompts_as == "chat"
        and prompt
        and isinstance(prompt, str)
        and not (scored or request.suffix)
    ):
        return _plan_prompt_as_chat(request, prompt, profile, must_render)

    changes = [*request.changes]
    request = unsupported_fields.filter_unsupported(request, server.fields, server.name, changes)
    constraints = output_constraints.compile_constraints(request, profile, changes)
    mode = bos.mode_for(request, profile)
    ends: tuple[str, ...] = ()
    lowered: TextPrompt | TokenPrompt
    if request.suffix:
        pieces, ends = fill_in(prompt, request.suffix, profile, changes)
        lowered = bos.lead_text(pieces, mode, profile, changes)
    elif isinstance(prompt, str):
        lowered = bos.lead_text(
            special_tokens.pieces(prompt, profile, changes, "prompt"), mode, profile, changes
        )
    else:
        lowered = bos.lead_ids(prompt, mode, profile, changes)
    if constraints:
        lowered = skip_gate(lowered, profile, changes)
    grammar = constraints.bare_grammar if constraints else None
    planned = Plan(request, lowered, changes, constraints=constraints, grammar=grammar)
    return with_budget(with_stops(planned, ends, profile), profile)


def _plan_prompt_as_chat(request: Request, prompt: str, profile: Profile, must_render: bool) -> Plan:
    messages = profile.templating.chat.read_back(prompt) if profile.templating else None
    if messages is None:
        change = Change("prompts-as-chat", "The prompt became a user turn.")
        request = replace(request, messages=[Message("user", prompt)])
    else:
        change = Change(
            "read-back", "The prompt is already in the model's format, so it was read into turns."
        )
        is_open = messages[-1].role == "assistant"
        request = replace(request, messages=messages, continue_final_message=is_open, trusted=True)
    request.changes = [*request.changes, change]
    return plan_chat(request, profile, must_render=must_render)
