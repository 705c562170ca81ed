"""The rules for a chat, in the order in which they apply."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.parsers import ReasoningState
from chatshim.plan import OutputConstraints, ParserConfig, Plan, ServerChat
from chatshim.policy import bos, output_constraints, prefill, special_tokens, unsupported_fields
from chatshim.policy.call_grammar import call_grammar
from chatshim.policy.describe import describe
from chatshim.policy.grammar_gate import pass_gate
from chatshim.policy.reasoning import must_find_reasoning, thinking_variables, with_answer_stops, with_budget
from chatshim.policy.route import why_chat_route
from chatshim.policy.stops import with_stops
from chatshim.profile import Profile, Templating
from chatshim.request import Change, Message, Request

_UNENFORCED = "the whole answer, since the server's chat route takes no grammar beside tools"


class _Draft(Struct):
    """A chat after the rules that both routes share."""

    request: Request
    words: special_tokens.UserContent
    variables: dict[str, Any]
    continued: bool
    constraints: OutputConstraints | None
    changes: list[Change]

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
    """`feedback` tells the model of a failed attempt, after all that the attempt's prompt held.

    With `must_call`, the reply can only be calls, which replace those of that attempt.
    """
    changes = [*request.changes]
    server, templating = profile.server, profile.templating
    if request.tools and request.tool_choice == "none":
        request = replace(request, tools=[])
        changes.append(
            Change("tool-choice", "'tool_choice' is none, so the tools are not shown to the model.")
        )
    if by_server := why_chat_route(request, profile, must_render=must_render):
        changes.append(Change("chat-route", f"The server renders the chat: {by_server}."))
    request = unsupported_fields.filter_unsupported(
        request, server.chat_fields if by_server else server.fields, server.name, changes
    )
    constraints = output_constraints.compile_constraints(request, profile, changes, must_call=must_call)

    messages = request.messages or []
    continued = prefill.continues(
        request, profile.model_info, bool(constraints and constraints.binds_all), changes
    )
    if constraints and profile.config.json_policy.describe:
        messages = describe(request, messages, changes)
    if feedback:
        messages = [*messages, *feedback]
    words = special_tokens.UserContent(messages, request.tools, request.template_vars)
    if by_server:
        words = special_tokens.break_special_tokens(words, profile, changes, trusted=request.trusted)
    elif not request.trusted:
        words = special_tokens.escape_special_tokens(words, profile)

    draft = _Draft(
        request, words, _variables(request, words, templating, changes), continued, constraints, changes
    )
    if templating and not by_server:
        plan = _render(draft, templating, profile)
    else:
        plan = _leave_to_server(draft, profile)
    return with_budget(with_answer_stops(plan), profile)


def _variables(
    request: Request, words: special_tokens.UserContent, templating: Templating | None, changes: list[Change]
) -> dict[str, Any]:
    configured = templating.variables if templating else {}
    return {**configured, **thinking_variables(request, templating, changes), **words.variables}


def _prompt_text(draft: _Draft, templating: Templating, changes: list[Change]) -> str:
    chat = templating.chat
    fitted = chat.fit(draft.words.messages, draft.words.tools, templating.reply.notation)
    text = chat.render(
        fitted,
        variables=draft.variables,
        add_generation_prompt=draft.opens_turn,
        continue_final=draft.continued,
    )
    changes += fitted.changes
    return text


def _prompt_in_reasoning(draft: _Draft, templating: Templating, changes: list[Change]) -> str | None:
    """Returns the prompt for a final turn whose reasoning goes on, which no template leaves open."""
    *earlier, final = draft.words.messages
    if not (earlier and (reasoning := prefill.open_reasoning(draft.request, final))):
        return None
    before = replace(draft, words=replace(draft.words, messages=earlier), continued=False)
    before.request = replace(draft.request, add_generation_prompt=True)
    fitting: list[Change] = []
    if text := prefill.resume_reasoning(
        _prompt_text(before, templating, fitting), reasoning, templating.reply
    ):
        changes += fitting
    return text


def _render(draft: _Draft, templating: Templating, profile: Profile) -> Plan:
    request, constraints, changes, reply = draft.request, draft.constraints, draft.changes, templating.reply
    resumed = _prompt_in_reasoning(draft, templating, changes) if draft.continued else None
    text = resumed or _prompt_text(draft, templating, changes)
    thinking = reply.thinking(text)
    pieces = special_tokens.pieces(text, profile, changes, "messages", has_joints=draft.words.has_joints)
    prompt = bos.lead_text(pieces, bos.mode_for(request, profile), profile, changes)
    plan = Plan(request, prompt, changes, constraints=constraints)
    if constraints and constraints.is_optional:
        plan.grammar = call_grammar(constraints, thinking, request, profile, continued=draft.continued)
    elif constraints and profile.model_info.grammar_gate:
        plan.prompt, thinking = pass_gate(prompt, thinking, reply, profile, changes)
        plan.grammar = constraints.grammars["closed"]
    elif constraints:
        plan.grammar = constraints.grammars[thinking]
    if request.tools or reply.reasoning_format or reply.output_syntax.wrapper.open:
        said = draft.continued and not resumed and bool(draft.words.messages[-1].content)
        plan.parser_config = ParserConfig(reply, thinking, request.tools, said)
    return with_stops(plan, reply.stops, profile)


def _leave_to_server(draft: _Draft, profile: Profile) -> Plan:
    request, constraints, changes, templating = (
        draft.request,
        draft.constraints,
        draft.changes,
        profile.templating,
    )
    messages, tools = draft.words.messages, draft.words.tools
    if templating:
        messages, tools, fitting = templating.chat.fit_for_server(messages, tools, templating.reply.notation)
        changes += fitting
    if draft.opens_turn and profile.model_info.continues_final_turn and not profile.server.closes_turns:
        messages = prefill.close_for_server(messages, changes)
    add_bos = bos.ask_server_for_bos(profile, changes)
    chat = ServerChat(messages, tools, draft.variables, draft.continued, draft.opens_turn, add_bos)
    plan = Plan(request, chat, changes, constraints=constraints)

    # The server reads the reply, unless chatshim described the tools or a grammar spans the thoughts.
    splits_thoughts = bool(profile.model_info.grammar_gate)
    spans_thoughts = constraints and templating and templating.reply.reasoning_format and not splits_thoughts
    if templating and (
        (not tools and (request.tools or spans_thoughts)) or must_find_reasoning(request, profile)
    ):
        thinking: ReasoningState = "closed"
        if templating.reply.reasoning_format and not splits_thoughts:
            thinking = templating.reply.thinking(_prompt_text(draft, templating, []))
        plan.parser_config = ParserConfig(templating.reply, thinking, [] if tools else request.tools)
    if constraints and tools:
        plan.constraints = _only_validated(constraints, request, changes)
    elif constraints and constraints.is_optional:
        thinking = plan.parser_config.thinking if plan.parser_config else "closed"
        plan.grammar = call_grammar(constraints, thinking, request, profile, continued=draft.continued)
    elif constraints:
        plan.grammar = (
            constraints.grammars[plan.parser_config.thinking]
            if plan.parser_config
            else constraints.bare_grammar
        )
    return with_stops(plan, (), profile)


def _only_validated(
    constraints: OutputConstraints, request: Request, changes: list[Change]
) -> OutputConstraints | None:
    if constraints.is_optional:  # The server holds the calls that it parses as it would for any client.
        changes.remove(output_constraints.CALLS_HELD)
        return None
    if constraints.answer and (constraint := request.constraint) and not constraint.can_be_checked:
        message = f"'{constraint.param}' cannot be enforced beside tools on the server's chat route."
        raise BadRequest(message, constraint.param, "unsupported_parameter")
    changes.append(Change("relaxed", _UNENFORCED))
    return replace(constraints, relaxed=(_UNENFORCED,), is_answer_relaxed=constraints.answer is not None)
