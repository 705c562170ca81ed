"""What a constrained reply must be, compiled once for each form that clients ask for."""

import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.grammar import (
    Compiled,
    Grammar,
    SchemaError,
    compile_arguments,
    compile_choice,
    compile_gbnf,
    compile_lark,
    compile_regex,
    compile_schema,
)
from chatshim.grammar.cache import CACHE
from chatshim.grammar.ir.nodes import choice
from chatshim.grammar.writers.lark import print_lark
from chatshim.parsers import ReasoningState, ReplyFormat
from chatshim.parsers.families import HARMONY_ANSWER
from chatshim.plan import OutputConstraints
from chatshim.policy import tool_schemas
from chatshim.profile import Profile
from chatshim.request import Change, Constraint, Request, Tool

MAX_SECONDS = 10
"""Of CPU, for all of one request's tools. Each schema has a limit of its own besides."""

_COMPILERS: dict[str, Callable[[Any], Compiled]] = {
    "regex": compile_regex,
    "choice": compile_choice,
    "gbnf": compile_gbnf,
    "lark": compile_lark,
}
_STATES: tuple[ReasoningState, ...] = ("closed", "open", "possible")
_LOOSER = "the parts of the grammar for which an exact regex would be too large"
_HELD = Change("grammar", "The reply is held to a grammar, and then validated.")
CALLS_HELD = Change("constrain-calls", "Calls are held to the tools' names and schemas. Text is free.")


class _Demand(Struct, array_like=True):
    """All that a contract depends on in a request."""

    constraint: Constraint | None
    tools: list[Tool]
    required: bool
    parallel: bool
    may_loosen: bool
    """The client forced no call, so the schema of a tool that is not strict may be loosened."""

    @property
    def is_optional(self) -> bool:
        return not (self.required or self.constraint or any(tool.strict for tool in self.tools))


class _Target(Struct, frozen=True):
    """All that it depends on in a model."""

    reply: ReplyFormat | None
    dialect: str
    extra_keys: bool
    token_ids: tuple[tuple[str, int], ...]
    """For Lark: the markers that are special tokens."""
    may_start_at_answer: bool
    """The server may apply the grammar only after the model has written the answer's header."""


def compile_constraints(
    request: Request, profile: Profile, changes: list[Change], *, must_call: bool = False
) -> OutputConstraints | None:
    """`must_call` is for a second attempt at calls that the model chose to make."""
    if (demand := _demand(request, profile, must_call=must_call)) is None:
        return None
    try:
        constraints = _compiled(demand, _target(profile))
    except SchemaError as error:
        if demand.may_loosen and replace(demand, required=False).is_optional:
            changes.append(Change("relaxed", f"the tools' names and schemas, since {error}"))
            return None
        raise _refusal(demand.constraint.param if demand.constraint else "tools", error) from None
    changes.append(CALLS_HELD if constraints.is_optional else _HELD)
    changes += [Change("relaxed", place) for place in constraints.relaxed]
    return constraints


def _compiled(demand: _Demand, target: _Target) -> OutputConstraints:
    try:
        return CACHE.get(_compile, demand, target)
    except SchemaError:
        if not demand.may_loosen:
            raise
    return CACHE.get(_compile, replace(demand, tools=tool_schemas.names_only(demand.tools)), target)


def _demand(request: Request, profile: Profile, *, must_call: bool = False) -> _Demand | None:
    tools, parallel = request.tools if request.tool_choice != "none" else [], request.may_call_several
    if request.tool_choice == "required":  # A forced tool wins over a form for the answer.
        offered = [tool for tool in tools if request.forced_tool in (None, tool.name)]
        return _Demand(None, offered, True, parallel, may_loosen=False)
    if not (tools or request.constraint):
        return None
    demand = _Demand(None if must_call else request.constraint, tools, must_call, parallel, may_loosen=True)
    if demand.is_optional:
        reads_calls = profile.templating and profile.templating.reply.output_syntax.calls
        return demand if profile.config.constrain_calls and reads_calls else None
    return demand


def _target(profile: Profile) -> _Target:
    reply = profile.templating.reply if profile.templating else None
    model_info, token_ids = profile.model_info, tuple[tuple[str, int], ...]()
    if reply and model_info.masks_special_tokens:
        reasoning = reply.output_syntax.reasoning
        markers = (*reply.markers, *reply.stops, reasoning.turn_opener if reasoning else "")
        token_ids = tuple(
            (marker, model_info.special_tokens[marker])
            for marker in markers
            if marker in model_info.special_tokens
        )
    return _Target(
        reply,
        "lark" if token_ids else profile.server.grammar,
        profile.config.json_policy.extra_keys,
        token_ids,
        bool(model_info.may_gate_at_answer and reply and reply.output_syntax.wrapper == HARMONY_ANSWER),
    )


def _compile(source: Any, target: _Target) -> OutputConstraints:
    demand = msgspec.convert(source, _Demand)
    constraint = demand.constraint
    if demand.may_loosen:
        demand.tools = tool_schemas.affordable(demand.tools, extra_keys=target.extra_keys)
    calls = _argument_schemas(demand.tools, target.extra_keys)
    answer = _answer(constraint, target) if constraint else None
    forms, of_calls = _reply_grammars(demand, answer, target)
    relaxed = answer.relaxed if answer else ()
    every = [*forms.values(), *([answer.grammar] if answer else [])]
    if target.dialect == "regex" and any(form.regex_is_looser for form in every):
        if constraint and not constraint.can_be_checked:
            raise SchemaError("the server takes only a regex, and an exact one would be too large")
        if relaxed != ("#",):  # That says already that the whole schema is left to validation.
            relaxed += (_LOOSER,)

    def written(form: Grammar) -> str:
        if target.dialect == "lark" and not (answer and form is answer.grammar):
            return print_lark(form.root, dict(target.token_ids))
        return form.regex if target.dialect == "regex" else form.gbnf

    return OutputConstraints(
        answer=answer,
        calls=calls,
        strict=frozenset(tool.name for tool in demand.tools if tool.strict),
        call_required=demand.required,
        relaxed=relaxed + of_calls,
        is_answer_relaxed=bool(answer and relaxed),
        grammars={state: written(form) for state, form in forms.items()},
        bare_grammar=written(answer.grammar) if answer else None,
    )


def _reply_grammars(
    demand: _Demand, answer: Compiled | None, target: _Target
) -> tuple[dict[ReasoningState, Grammar], tuple[str, ...]]:
    """A whole reply's grammar for each state of the thoughts, and what it leaves unenforced in calls."""
    # Free text is not worth a grammar on TGI, which stops everyone while it compiles one and then cuts the
    # reply at 1,024 tokens, nor on llguidance, which would bar every special token that is not named.
    if (reply := target.reply) is None or (demand.is_optional and target.dialect != "gbnf"):
        return {}, ()
    node, relaxed = reply.answer_grammar(
        demand.tools,
        required=demand.required,
        parallel=demand.parallel,
        answer=answer.grammar.root if answer else None,
        extra_keys=target.extra_keys,
    )
    forms = {}
    for state in _STATES if reply.reasoning_format else _STATES[:1]:
        root = reply.with_reasoning(state, node)
        if answer and target.may_start_at_answer:
            root = choice(root, answer.grammar.root)
        forms[state] = answer.grammar if answer and root is answer.grammar.root else Grammar(root)
    return forms, relaxed


def _argument_schemas(tools: list[Tool], extra_keys: bool) -> dict[str, Compiled]:
    deadline = time.thread_time() + MAX_SECONDS
    calls: dict[str, Compiled] = {}
    for tool in tools:
        if time.thread_time() > deadline:
            message = f"The tools' schemas take more than {MAX_SECONDS} seconds to compile."
            raise BadRequest(message, "tools", "invalid_schema")
        try:
            calls[tool.name] = compile_arguments(tool, extra_keys=extra_keys, any_order=True)
        except SchemaError as error:
            raise _refusal("tools", f"in the parameters of '{tool.name}', {error}") from None
    return calls


def _answer(constraint: Constraint, target: _Target) -> Compiled:
    if constraint.kind != "json":
        return _COMPILERS[constraint.kind](constraint.value)
    schema = compile_schema(constraint.value, extra_keys=target.extra_keys)
    if target.dialect != "regex" or schema.grammar.has_regex:
        return schema
    free = compile_schema({"type": "object"} if schema.members else {})
    return Compiled(free.root, free.grammar, relaxed=("#",), fault=schema.fault)


def _refusal(param: str, reason: object) -> BadRequest:
    return BadRequest(f"'{param}' cannot be enforced: {reason}", param, "invalid_schema")
