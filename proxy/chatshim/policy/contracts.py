"""What a constrained reply must be, compiled once for each form that clients ask for."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from chatshim import grammar
from chatshim.errors import BadRequest
from chatshim.formats import ReplyFormat, Thinking
from chatshim.grammar import Compiled, Grammar, SchemaError, compile_schema
from chatshim.plan import Contract
from chatshim.profile import Profile
from chatshim.request import Change, Constraint, Request

_STATES: tuple[Thinking, ...] = ("closed", "open", "possible")

_encode = msgspec.json.Encoder().encode
_contracts: dict[tuple[Profile, bytes], Contract] = {}


def is_compiled(request: Request, profile: Profile) -> bool:
    """Whether planning is quick, with no grammar to compile."""
    key = _key(request, profile)
    return key is None or _contracts.get(key) is not None


def contract_for(request: Request, profile: Profile, changes: list[Change]) -> Contract | None:
    if (key := _key(request, profile)) is None:
        return None
    if (contract := _contracts.get(key)) is None:
        contract = _compile(request, profile)
        if len(_contracts) >= 256:
            _contracts.clear()
        _contracts[key] = contract
    changes.append(Change("grammar", "The reply is held to a grammar, and then validated."))
    changes += [Change("relaxed", place) for place in contract.relaxed]
    return contract


def _key(request: Request, profile: Profile) -> tuple[Profile, bytes] | None:
    tools = request.tools if request.tool_choice != "none" else []
    if not (
        request.constraint or request.tool_choice == "required" or (tools and any(t.strict for t in tools))
    ):
        return None
    calls = tools and (tools, request.tool_choice, request.forced_tool, request.parallel_tool_calls)
    return profile, _encode((request.constraint, calls))


def _compile(request: Request, profile: Profile) -> Contract:
    extra_keys = profile.config.json_policy.extra_keys
    required = request.tool_choice == "required"
    tools = [tool for tool in request.tools if request.forced_tool in (None, tool.name)]
    calls: dict[str, Compiled] = {}
    for tool in tools:
        if required or tool.strict:
            with _blamed_on(f"tools[{request.tools.index(tool)}].function.parameters"):
                calls[tool.name] = compile_schema(tool.parameters, extra_keys=extra_keys)

    constraint = None if required else request.constraint  # A forced tool wins.
    with _blamed_on(constraint.param if constraint else "tools"):
        answer = _compile_answer(constraint, extra_keys) if constraint else None
        relaxed = answer.relaxed if answer else ()
        bare = _written(answer.grammar, profile) if answer else None
        grammars: dict[Thinking, str] = {}
        if profile.templating:
            reply = profile.templating.reply
            parallel = request.parallel_tool_calls and not request.forced_tool
            node, of_calls = reply.answer_grammar(
                tools,
                required=required,
                parallel=parallel,
                answer=answer.grammar.root if answer else None,
                extra_keys=extra_keys,
            )
            relaxed += of_calls
            for state in _states(reply):
                grammars[state] = _written(Grammar(reply.with_thoughts(state, node)), profile)
    strict = frozenset(tool.name for tool in tools if tool.strict)
    return Contract(answer, calls, strict, required, relaxed, grammars, bare)


def _states(reply: ReplyFormat) -> tuple[Thinking, ...]:
    return _STATES if reply.reasoning_format else _STATES[:1]


def _compile_answer(constraint: Constraint, extra_keys: bool) -> Compiled:
    if constraint.kind == "json":
        return compile_schema(constraint.value, extra_keys=extra_keys)
    compiled: Compiled = getattr(grammar, f"compile_{constraint.kind}")(constraint.value)
    return compiled


def _written(form: Grammar, profile: Profile) -> str:
    return form.gbnf if profile.server.grammar == "gbnf" else form.regex


@contextmanager
def _blamed_on(param: str) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise BadRequest(f"'{param}' cannot be enforced: {error}", param, "invalid_schema") from None
