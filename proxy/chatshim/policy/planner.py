"""Plans a request: a chat goes on to `chat`, and a raw prompt gets its rules here, in order."""

from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.plan import Plan, TextPrompt, TokenPrompt
from chatshim.policy import bos, output_constraints, special_tokens, unsupported_fields
from chatshim.policy.chat import plan_chat
from chatshim.policy.grammar_choice import skip_gate
from chatshim.policy.infill import fill_in
from chatshim.policy.reasoning import with_budget
from chatshim.policy.stops import with_stops
from chatshim.profile import Profile
from chatshim.request import Change, Message, Request

_AS_CHAT = Change("prompts-as-chat", "The prompt became a user turn.")
_READ_BACK = Change("read-back", "The prompt is already in the model's format, so it was read into turns.")


def plan(request: Request, profile: Profile, *, must_render: bool = False) -> list[Plan]:
    """Returns a chat's plan, or one for each prompt. `must_render` rules the server's chat route out."""
    if request.messages is not None:
        chat, final = plan_chat(request, profile, must_render=must_render), request.messages[-1]
        if request.echo and (final.role == "assistant" or request.add_generation_prompt is False):
            chat.echo = final.content
        return [chat]
    plans = []
    for prompt in request.prompts:
        planned = _plan_prompt(replace(request, prompts=[prompt]), prompt, profile, must_render)
        planned.echo = prompt if request.echo else None
        plans.append(planned)
    return plans


def _plan_prompt(request: Request, prompt: str | list[int], profile: Profile, must_render: bool) -> Plan:
    server = profile.server
    scored = request.echo and request.logprobs is not None
    if scored and not server.prompt_logprobs:
        message = (
            f"'echo' with 'logprobs' asks for the scores of the prompt, which {server.name} does not give."
        )
        raise BadRequest(message, "echo", "unsupported_parameter")
    can_be_chat = prompt and not scored and request.suffix is None
    if profile.config.prompts_as == "chat" and can_be_chat and isinstance(prompt, str):
        return _plan_prompt_as_chat(request, prompt, profile, must_render)

    changes = [*request.changes]
    request = unsupported_fields.filter_unsupported(request, server.fields, profile, changes)
    constraints = output_constraints.compile_constraints(request, profile, changes)
    mode = bos.mode_for(request, profile)
    ends: tuple[str, ...] = ()
    prepared: TextPrompt | TokenPrompt
    if request.suffix is not None:
        pieces, ends = fill_in(prompt, request.suffix, profile, changes)
        prepared = bos.lead_text(pieces, mode, profile, changes)
    elif isinstance(prompt, str):
        pieces = special_tokens.pieces(prompt, profile, changes, "prompt")
        prepared = bos.lead_text(pieces, mode, profile, changes)
    else:
        prepared = bos.lead_ids(prompt, mode, profile, changes)
    if constraints:
        prepared = skip_gate(prepared, profile, changes)
    grammar = constraints.bare_grammar if constraints else None
    planned = Plan(request, prepared, changes, constraints=constraints, grammar=grammar)
    return with_budget(with_stops(planned, ends, profile), profile)


def _plan_prompt_as_chat(request: Request, prompt: str, profile: Profile, must_render: bool) -> Plan:
    messages = profile.templating.chat.read_back(prompt) if profile.templating else None
    if messages is None:
        request = replace(request, messages=[Message("user", prompt)])
    else:
        is_open = messages[-1].role == "assistant"
        request = replace(request, messages=messages, continue_final_message=is_open, trusted=True)
    request.changes = [*request.changes, _AS_CHAT if messages is None else _READ_BACK]
    return plan_chat(request, profile, must_render=must_render)
