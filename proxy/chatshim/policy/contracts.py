"""What a constrained reply must be, compiled once for each form that clients ask for."""

import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from chatshim.errors import BadRequest
from chatshim.formats import ReplyFormat, Thinking
from chatshim.grammar import (
    Compiled,
    Grammar,
    SchemaError,
    compile_choice,
    compile_gbnf,
    compile_lark,
    compile_regex,
    compile_schema,
)
from chatshim.grammar.cache import CACHE
from chatshim.plan import Contract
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
_STATES: tuple[Thinking, ...] = ("closed", "open", "possible")
_LOOSER = "the parts of the grammar for which an exact regex would be too large"
_HELD = Change("grammar", "The reply is held to a grammar, and then validated.")


class _Demand(Struct, array_like=True):
    """All that a contract depends on in a request."""

    constraint: Constraint | None
    tools: list[Tool]
    required: bool
    parallel: bool


class _Target(Struct, frozen=True):
    """All that it depends on in a model."""

    reply: ReplyFormat | None
    dialect: str
    extra_keys: bool


def is_compiled(request: Request, profile: Profile) -> bool:
    """Whether planning is quick, with no grammar to compile."""
    demand = _demand(request)
    return demand is None or CACHE.holds(_compile, demand, _target(profile))


def contract_for(request: Request, profile: Profile, changes: list[Change]) -> Contract | None:
    if (demand := _demand(request)) is None:
        return None
    try:
        contract = CACHE.get(_compile, demand, _target(profile))
    except SchemaError as error:
        raise _refusal(demand.constraint.param if demand.constraint else "tools", error) from None
    changes.append(_HELD)
    changes += [Change("relaxed", place) for place in contract.relaxed]
    return contract


def _demand(request: Request) -> _Demand | None:
    tools = request.tools if request.tool_choice != "none" else []
    if request.tool_choice == "required":  # A forced tool wins over a form for the answer.
        offered = [tool for tool in tools if request.forced_tool in (None, tool.name)]
        return _Demand(None, offered, True, request.may_call_several)
    if request.constraint or (tools and any(tool.strict for tool in tools)):
        return _Demand(request.constraint, tools, False, request.may_call_several)
    return None


def _target(profile: Profile) -> _Target:
    reply = profile.templating.reply if profile.templating else None
    return _Target(reply, profile.server.grammar, profile.config.json_policy.extra_keys)


def _compile(source: Any, target: _Target) -> Contract:
    demand = msgspec.convert(source, _Demand)
    constraint = demand.constraint
    calls = _checked_calls(demand, target.extra_keys)
    answer = _answer(constraint, target) if constraint else None
    forms, of_calls = _reply_grammars(demand, answer, target)
    relaxed = (answer.relaxed if answer else ()) + of_calls
    every = [*forms.values(), *([answer.grammar] if answer else [])]
    if target.dialect == "regex" and any(form.regex_is_looser for form in every):
        if constraint and not constraint.can_be_checked:
            raise SchemaError("the server takes only a regex, and an exact one would be too large")
        relaxed += (_LOOSER,)

    def written(form: Grammar) -> str:
        return form.gbnf if target.dialect == "gbnf" else form.regex

    return Contract(
        answer=answer,
        calls=calls,
        strict=frozenset(tool.name for tool in demand.tools if tool.strict),
        call_required=demand.required,
        relaxed=relaxed,
        grammars={state: written(form) for state, form in forms.items()},
        bare_grammar=written(answer.grammar) if answer else None,
    )


def _reply_grammars(
    demand: _Demand, answer: Compiled | None, target: _Target
) -> tuple[dict[Thinking, Grammar], tuple[str, ...]]:
    """A whole reply's grammar for each state of the thoughts, and what it leaves unenforced in calls."""
    if (reply := target.reply) is None:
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
        root = reply.with_thoughts(state, node)
        forms[state] = answer.grammar if answer and root is answer.grammar.root else Grammar(root)
    return forms, relaxed


def _checked_calls(demand: _Demand, extra_keys: bool) -> dict[str, Compiled]:
    """The other tools are compiled here too, so that the grammar finds them done and their time counts."""
    deadline = time.thread_time() + MAX_SECONDS
    calls: dict[str, Compiled] = {}
    for tool in demand.tools:
        if time.thread_time() > deadline:
            message = f"The tools' schemas take more than {MAX_SECONDS} seconds to compile."
            raise BadRequest(message, "tools", "invalid_schema")
        is_checked = demand.required or tool.strict
        try:
            compiled = compile_schema(tool.parameters, extra_keys=extra_keys)
        except SchemaError as error:
            if is_checked:
                raise _refusal("tools", f"in the parameters of '{tool.name}', {error}") from None
        else:
            if is_checked:
                calls[tool.name] = compiled
    return calls


def _answer(constraint: Constraint, target: _Target) -> Compiled:
    if constraint.kind != "json":
        return _COMPILERS[constraint.kind](constraint.value)
    schema = compile_schema(constraint.value, extra_keys=target.extra_keys)
    if target.dialect == "gbnf" or schema.grammar.has_regex:
        return schema
    free = compile_schema({"type": "object"} if schema.members else {})
    return Compiled(free.root, free.grammar, relaxed=("#",), fault=schema.fault)


def _refusal(param: str, reason: object) -> BadRequest:
    return BadRequest(f"'{param}' cannot be enforced: {reason}", param, "invalid_schema")
