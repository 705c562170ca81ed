"""Compiles a request's constraint and tools into grammars and validators, and caches the result."""

import time
from collections.abc import Callable
from contextlib import suppress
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
from chatshim.policy.schema_only import server_schema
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
_UNTRUSTED = "the whole schema, since the server cannot be relied on to enforce it"
_HELD = Change("grammar", "The reply is held to a grammar, and then validated.")
CALLS_HELD = Change("constrain-calls", "Calls are held to the tools' names and schemas. Text is free.")


class _Requirements(Struct, array_like=True):
    """Everything in a request that its output constraints depend on. It is half of the cache's key."""

    constraint: Constraint | None
    tools: list[Tool]
    required: bool
    parallel: bool
    may_loosen: bool
    """The schema of a tool that is not strict may be loosened. For a forced call that is the last resort."""

    @property
    def is_optional(self) -> bool:
        return not (self.required or self.constraint or any(tool.strict for tool in self.tools))


class _GrammarTarget(Struct, frozen=True):
    """Everything in a model that output constraints depend on. It is the other half of the key."""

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
    """Returns the reply's constraints, if any. `must_call` is for retrying calls that the model chose."""
    if (needs := _requirements(request, profile, must_call=must_call)) is None:
        return None
    try:
        constraints = _compiled(needs, _target(profile))
    except SchemaError as error:
        if needs.may_loosen and replace(needs, required=False).is_optional:
            changes.append(Change("relaxed", f"the tools' names and schemas, since {error}"))
            return None
        raise _refusal(needs.constraint.param if needs.constraint else "tools", error) from None
    changes.append(CALLS_HELD if constraints.is_optional else _HELD)
    changes += [Change("relaxed", place) for place in constraints.relaxed]
    return constraints


def _compiled(needs: _Requirements, target: _GrammarTarget) -> OutputConstraints:
    """Returns the strictest constraints that compile. Only tools that are not strict are loosened."""
    if all(tool.strict for tool in needs.tools):
        return CACHE.get(_compile, needs, target)
    if not needs.may_loosen:
        with suppress(SchemaError, BadRequest):
            return CACHE.get(_compile, needs, target)
        needs = replace(needs, may_loosen=True)
    with suppress(SchemaError):
        return CACHE.get(_compile, needs, target)
    return CACHE.get(_compile, replace(needs, tools=tool_schemas.names_only(needs.tools)), target)


def _requirements(request: Request, profile: Profile, *, must_call: bool = False) -> _Requirements | None:
    tools, parallel = request.tools if request.tool_choice != "none" else [], request.may_call_several
    if request.tool_choice == "required":  # A forced tool wins over a constraint on the answer.
        offered = [tool for tool in tools if request.forced_tool in (None, tool.name)]
        return _Requirements(None, offered, True, parallel, may_loosen=False)
    if not (tools or request.constraint):
        return None
    needs = _Requirements(
        None if must_call else request.constraint, tools, must_call, parallel, may_loosen=True
    )
    if needs.is_optional:
        reads_calls = profile.templating and profile.templating.reply.output_syntax.calls
        return needs if profile.config.constrain_calls and reads_calls else None
    return needs


def _target(profile: Profile) -> _GrammarTarget:
    reply = profile.templating.reply if profile.templating else None
    model_info, vocabulary = profile.model_info, profile.model_info.special_tokens
    token_ids: tuple[tuple[str, int], ...] = ()
    if reply and model_info.masks_special_tokens:
        reasoning = reply.output_syntax.reasoning
        markers = (*reply.markers, *reply.stops, reasoning.turn_opener if reasoning else "")
        token_ids = tuple((marker, vocabulary[marker]) for marker in markers if marker in vocabulary)
    return _GrammarTarget(
        reply,
        "lark" if token_ids else profile.server.grammar,
        profile.config.json_policy.extra_keys,
        token_ids,
        bool(model_info.may_gate_at_answer and reply and reply.output_syntax.wrapper == HARMONY_ANSWER),
    )


def _compile(source: Any, target: _GrammarTarget) -> OutputConstraints:
    needs = msgspec.convert(source, _Requirements)
    constraint = needs.constraint
    if needs.may_loosen:
        needs.tools = tool_schemas.affordable(needs.tools, extra_keys=target.extra_keys)
    calls = _argument_schemas(needs.tools, target.extra_keys)
    answer = _answer(constraint, target) if constraint else None
    if target.dialect in ("json_schema", "schema_hint"):
        return _with_server_schema(needs, answer, calls, target)
    grammars, relaxed_in_calls = _reply_grammars(needs, answer, target)
    relaxed = answer.relaxed if answer else ()
    all_grammars = [*grammars.values(), *([answer.grammar] if answer else [])]
    if target.dialect == "regex" and any(grammar.regex_is_looser for grammar in all_grammars):
        if constraint and not constraint.can_be_checked:
            raise SchemaError("the server takes only a regex, and an exact one would be too large")
        if relaxed != ("#",):  # That says already that the whole schema is left to validation.
            relaxed += (_LOOSER,)

    def written(grammar: Grammar) -> str:
        if target.dialect == "lark" and not (answer and grammar is answer.grammar):
            return print_lark(grammar.root, dict(target.token_ids))
        return grammar.regex if target.dialect == "regex" else grammar.gbnf

    return OutputConstraints(
        answer=answer,
        calls=calls,
        strict=frozenset(tool.name for tool in needs.tools if tool.strict),
        call_required=needs.required,
        relaxed=relaxed + relaxed_in_calls,
        is_answer_relaxed=bool(answer and relaxed),
        grammars={state: written(grammar) for state, grammar in grammars.items()},
        bare_grammar=written(answer.grammar) if answer else None,
    )


def _with_server_schema(
    needs: _Requirements, answer: Compiled | None, calls: dict[str, Compiled], target: _GrammarTarget
) -> OutputConstraints:
    """Returns the constraints for a server that takes a JSON Schema, which holds from the first token."""
    schema, relaxed = server_schema(needs.constraint, needs.tools, call_required=needs.required)
    is_wrapped = bool(answer and target.reply and target.reply.output_syntax.wrapper.open)
    if schema and (is_wrapped or target.dialect == "schema_hint"):
        relaxed = (_UNTRUSTED,)
    return OutputConstraints(
        answer=answer,
        calls=calls,
        strict=frozenset(tool.name for tool in needs.tools if tool.strict),
        call_required=needs.required,
        relaxed=relaxed,
        is_answer_relaxed=bool(answer and relaxed),
        grammars={"closed": schema} if schema and not is_wrapped else {},
        bare_grammar=schema if answer else None,
    )


def _reply_grammars(
    needs: _Requirements, answer: Compiled | None, target: _GrammarTarget
) -> tuple[dict[ReasoningState, Grammar], tuple[str, ...]]:
    """Returns the whole reply's grammar for each reasoning state, and what it leaves unenforced in calls."""
    # Free text is not worth a grammar on TGI, which stops everyone while it compiles one and then cuts the
    # reply at 1,024 tokens, nor on llguidance, which would bar every special token that is not named.
    if (reply := target.reply) is None or (needs.is_optional and target.dialect != "gbnf"):
        return {}, ()
    node, relaxed = reply.answer_grammar(
        needs.tools,
        required=needs.required,
        parallel=needs.parallel,
        answer=answer.grammar.root if answer else None,
        extra_keys=target.extra_keys,
    )
    grammars = {}
    for state in _STATES if reply.reasoning_format else _STATES[:1]:
        root = reply.with_reasoning(state, node)
        if answer and target.may_start_at_answer:
            root = choice(root, answer.grammar.root)
        grammars[state] = answer.grammar if answer and root is answer.grammar.root else Grammar(root)
    return grammars, relaxed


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


def _answer(constraint: Constraint, target: _GrammarTarget) -> Compiled:
    if constraint.kind != "json":
        return _COMPILERS[constraint.kind](constraint.value)
    schema = compile_schema(constraint.value, extra_keys=target.extra_keys)
    if target.dialect != "regex" or schema.grammar.has_regex:
        return schema
    free = compile_schema({"type": "object"} if schema.members else {})
    return Compiled(free.root, free.grammar, relaxed=("#",), find_error=schema.find_error)


def _refusal(param: str, reason: object) -> BadRequest:
    return BadRequest(f"'{param}' cannot be enforced: {reason}", param, "invalid_schema")
