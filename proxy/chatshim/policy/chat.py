"""Plans a chat by applying its rules in order, for chatshim or for the server to render."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.plan import OutputConstraints, ParserConfig, Plan, ServerChat
from chatshim.policy import bos, images, output_constraints, prefill, special_tokens, unsupported_fields
from chatshim.policy.describe import describe
from chatshim.policy.grammar_choice import call_grammar, pass_gate
from chatshim.policy.reasoning import must_find_reasoning, thinking_variables, with_answer_stops, with_budget
from chatshim.policy.route import why_chat_route
from chatshim.policy.stops import with_stops
from chatshim.policy.system_prompt import with_system_prompt
from chatshim.profile import Profile, Templating
from chatshim.request import Change, Message, Request

_TOOLS_HIDDEN = Change("tool-choice", "'tool_choice' is none, so the tools are not shown to the model.")
_UNENFORCED = "the whole answer, since the server's chat route takes no grammar beside tools"


class _Draft(Struct):
    """A chat after the rules that both routes share."""

    request: Request
    content: special_tokens.UserContent
    variables: dict[str, Any]
    continued: bool
    constraints: OutputConstraints | None
    changes: list[Change]
    images: list[str]
    """In base64, the images that placeholders in `content` stand for."""

    @property
    def opens_turn(self) -> bool:
        return not self.continued and self.request.add_generation_prompt is not False


def plan_chat(
    request: Request,
    profile: Profile,
    *,
    must_render: bool = False,
    feedback: Sequence[Message] = (),
    must_call: bool = False,
) -> Plan:
    """Returns the plan for a chat. `must_render` rules the server's chat route out.

    A retry passes `feedback`, which is appended to the chat, and `must_call` if only its calls failed.
    """
    changes = [*request.changes]
    server, templating = profile.server, profile.templating
    if request.tools and request.tool_choice == "none":
        request = replace(request, tools=[])
        changes.append(_TOOLS_HIDDEN)
    request = images.note_unseen(request, profile, changes)
    if by_server := why_chat_route(request, profile, must_render=must_render):
        changes.append(Change("chat-route", f"The server renders the chat: {by_server}."))
    honoured = server.chat_fields if by_server else server.fields
    request = unsupported_fields.filter_unsupported(request, honoured, profile, changes)
    constraints = output_constraints.compile_constraints(request, profile, changes, must_call=must_call)

    messages = with_system_prompt(request.messages or [], profile.config.system_prompt, changes)
    if not by_server:
        messages = _with_default_system(messages, profile, changes)
    binds_all = bool(constraints and constraints.binds_all)
    continued = prefill.continues(request, profile.model_info, binds_all, changes)
    messages, taken_images = (messages, []) if by_server else images.take_out(messages)
    if constraints and constraints.answer and profile.config.json_policy.describe:
        messages = describe(request, messages, constraints.answer, changes)
    content = special_tokens.UserContent([*messages, *feedback], request.tools, request.template_vars)
    if by_server:
        content = special_tokens.break_special_tokens(content, profile, changes, trusted=request.trusted)
    elif not request.trusted:
        content = special_tokens.escape_special_tokens(content, profile)

    configured = templating.variables if templating else {}
    variables = {**configured, **thinking_variables(request, templating, changes), **content.variables}
    draft = _Draft(request, content, variables, continued, constraints, changes, taken_images)
    plan = (
        _render(draft, templating, profile)
        if templating and not by_server
        else _leave_to_server(draft, profile)
    )
    return with_budget(with_answer_stops(plan), profile)


def _with_default_system(messages: list[Message], profile: Profile, changes: list[Change]) -> list[Message]:
    """Adds the system message that the server's own chat route would."""
    system = profile.model_info.default_system
    if not system or messages[0].role in ("system", "developer"):
        return messages
    changes.append(Change("default-system", "The chat has no system turn, so it got the Modelfile's."))
    return [Message("system", system), *messages]


def _prompt_text(draft: _Draft, templating: Templating, changes: list[Change]) -> str:
    fitted = templating.chat.fit(draft.content.messages, draft.content.tools, templating.reply.notation)
    text = templating.chat.render(
        fitted,
        variables=draft.variables,
        add_generation_prompt=draft.opens_turn,
        continue_final=draft.continued,
    )
    changes += fitted.changes
    return text


def _prompt_in_reasoning(draft: _Draft, templating: Templating, changes: list[Change]) -> str | None:
    """Returns the prompt for a final turn whose reasoning goes on, which no template leaves open."""
    *earlier, final = draft.content.messages
    if not (earlier and (reasoning := prefill.open_reasoning(draft.request, final))):
        return None
    before = replace(draft, content=replace(draft.content, messages=earlier), continued=False)
    before.request = replace(draft.request, add_generation_prompt=True)
    fitting: list[Change] = []
    prompt = _prompt_text(before, templating, fitting)
    if text := prefill.resume_reasoning(prompt, reasoning, templating.reply):
        changes += fitting
    return text


def _render(draft: _Draft, templating: Templating, profile: Profile) -> Plan:
    request, constraints, changes, reply = draft.request, draft.constraints, draft.changes, templating.reply
    resumed = _prompt_in_reasoning(draft, templating, changes) if draft.continued else None
    text = resumed or _prompt_text(draft, templating, changes)
    thinking = reply.thinking(text)
    pieces = special_tokens.pieces(
        text,
        profile,
        changes,
        "messages",
        has_separators=draft.content.has_separators,
        has_images=bool(draft.images),
    )
    prompt = bos.lead_text(pieces, bos.mode_for(request, profile), profile, changes)
    if draft.images:
        prompt = images.put_back(prompt, draft.images)
    plan = Plan(request, prompt, changes, constraints=constraints)
    if constraints and constraints.is_optional:
        plan.grammar = call_grammar(constraints, thinking, request, profile, draft.continued)
    elif constraints and not constraints.grammars:
        pass  # Validation alone enforces them.
    elif constraints and (profile.model_info.grammar_gate or profile.server.takes_only_schemas):
        plan.prompt, thinking = pass_gate(prompt, thinking, reply, profile, changes)
        plan.grammar = constraints.grammars["closed"]
    elif constraints:
        plan.grammar = constraints.grammars[thinking]
    if request.tools or reply.reasoning_format or reply.output_syntax.wrapper.open:
        has_text = draft.continued and not resumed and bool(draft.content.messages[-1].content)
        plan.parser_config = ParserConfig(reply, thinking, request.tools, has_text)
    return with_stops(plan, reply.stops, profile)


def _leave_to_server(draft: _Draft, profile: Profile) -> Plan:
    request, constraints, changes = draft.request, draft.constraints, draft.changes
    templating = profile.templating
    messages, tools = draft.content.messages, draft.content.tools
    if templating:
        messages, tools, fitting = templating.chat.fit_for_server(messages, tools, templating.reply.notation)
        changes += fitting
    if draft.opens_turn and profile.model_info.continues_final_turn and not profile.server.closes_turns:
        messages = prefill.close_for_server(messages, changes)
    add_bos = bos.ask_server_for_bos(profile, changes)
    chat = ServerChat(messages, tools, draft.variables, draft.continued, draft.opens_turn, add_bos)
    plan = Plan(request, chat, changes, constraints=constraints)

    if templating:
        plan.parser_config = _chat_route_parser(draft, templating, profile, has_tools=bool(tools))
    thinking = plan.parser_config.thinking if plan.parser_config else "closed"
    if constraints and tools:
        plan.constraints = _only_validated(constraints, request, changes)
    elif constraints and constraints.is_optional:
        plan.grammar = call_grammar(constraints, thinking, request, profile, draft.continued)
    elif constraints:
        plan.grammar = constraints.grammars.get(thinking) if plan.parser_config else constraints.bare_grammar
    return with_stops(plan, (), profile)


def _chat_route_parser(
    draft: _Draft, templating: Templating, profile: Profile, has_tools: bool
) -> ParserConfig | None:
    """Returns how chatshim parses a reply from the chat route, or None if the server's parsing is enough."""
    request, reply = draft.request, templating.reply
    described_tools = [] if has_tools else request.tools
    server_parses = profile.model_info.grammar_gate or profile.server.takes_only_schemas
    has_raw_reasoning = reply.reasoning_format and not server_parses
    grammar_spans_reasoning = draft.constraints and has_raw_reasoning and not has_tools
    if not (described_tools or grammar_spans_reasoning or must_find_reasoning(request, profile)):
        return None
    thinking = reply.thinking(_prompt_text(draft, templating, [])) if has_raw_reasoning else "closed"
    return ParserConfig(reply, thinking, described_tools)


def _only_validated(
    constraints: OutputConstraints, request: Request, changes: list[Change]
) -> OutputConstraints | None:
    """Returns the constraints to validate by, for a chat route that takes no grammar beside tools."""
    if constraints.is_optional:  # The server constrains the calls that it parses, as it would for any client.
        changes.remove(output_constraints.CALLS_HELD)
        return None
    if constraints.answer and (constraint := request.constraint) and not constraint.can_be_checked:
        message = f"'{constraint.param}' cannot be enforced beside tools on the server's chat route."
        raise BadRequest(message, constraint.param, "unsupported_parameter")
    changes.append(Change("relaxed", _UNENFORCED))
    return replace(constraints, relaxed=(_UNENFORCED,), is_answer_relaxed=constraints.answer is not None)
