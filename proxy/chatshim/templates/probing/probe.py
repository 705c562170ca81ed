"""Learns a template's traits. Each step keeps the least fitting under which marked chats arrive whole."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from msgspec.structs import replace

from chatshim.errors import ConfigError
from chatshim.request import Message
from chatshim.templates.capabilities import REASONING_PART, Repair, TemplateCapabilities
from chatshim.templates.fitting.call_text import find_slot
from chatshim.templates.fitting.values import SUPPLIERS
from chatshim.templates.probing.trials import (
    NAME,
    REASONING,
    ROLES,
    SECOND_CALL,
    Trials,
    between,
    chat,
    text_mark,
    tool_mark,
)
from chatshim.templates.rendering.template import Template
from chatshim.templates.rendering.variables import preserving_reasoning

_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "thought", "tool_plan", REASONING_PART)
_THINKING_ON = {"thinking": True, "enable_thinking": True, **preserving_reasoning(True)}
_FILLERS = (" ", "...")
_UNKNOWN_ROLE = "zqroleqz"

# For each kind of turn: an ordinary chat that ends in it, and an ordinary way on from it.
_LEADING_TO = {"start": "", "user": "u", "assistant": "ua", "call": "uc", "tool": "uct"}
_GOING_ON = {"user": "uau", "assistant": "au", "call": "ctau"}
# For each role: a chat, and the place of such a turn in it.
_SAMPLES = {"system": ("su", 0), "user": ("uau", 0), "assistant": ("uau", 1), "tool": ("uct", 2)}


def check_renders(template: Template, variables: Mapping[str, Any]) -> None:
    """Raises `ConfigError` unless the template can render one user turn."""
    _required_basics(Trials(template, variables, []))


def probe(trials: Trials) -> TemplateCapabilities:
    """The traits for chats without tools."""
    capabilities = _required_reasoning(trials, _required_basics(trials))
    return _refine(trials, replace(capabilities, lists_tools=False))


def probe_with_tools(trials: Trials) -> TemplateCapabilities | None:
    """The traits for chats with tools, or None if the template does not list them."""
    capabilities = _basics(trials)
    capabilities = capabilities and _required_reasoning(trials, capabilities)
    name = trials.tools[0].name
    if capabilities is None or not all(name in trials.render(capabilities, each) for each in ("u", "uau")):
        return None
    return _refine(trials, capabilities)


def _refine(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    for step in (
        _closing,
        _calls,
        _results,
        _empty_content,
        _system,
        _order,
        _userless,
        _parallel_calls,
        _result_ids,
        _extras,
        _call_text,
    ):
        capabilities = step(trials, capabilities)
    return capabilities


def _first(
    trials: Trials,
    capabilities: TemplateCapabilities,
    options: Iterable[dict[str, Any]],
    *chats: list[Message] | str,
) -> TemplateCapabilities | None:
    """The traits with the first of the options that keeps all the chats."""
    candidates = (replace(capabilities, **option) for option in options)
    return next((candidate for candidate in candidates if trials.keeps(candidate, *chats)), None)


def _each(**choices: Iterable[Any]) -> list[dict[str, Any]]:
    """Every combination of the choices; the last varies fastest."""
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _basics(trials: Trials) -> TemplateCapabilities | None:
    options = _each(
        listed_roles=(frozenset(), frozenset(ROLES.values())),
        supplied=((), tuple(SUPPLIERS)),
        needs_tool_list=(False, True),
    )
    return _first(trials, TemplateCapabilities(), options, "u")


def _required_basics(trials: Trials) -> TemplateCapabilities:
    if capabilities := _basics(trials):
        return capabilities
    raise ConfigError(
        trials.failure
        or f"The chat template {trials.template.name} writes no user text. "
        "It must be Jinja that writes the `content` of each of `messages`"
    )


def _required_reasoning(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    return (
        _first(trials, capabilities, _each(required_reasoning_field=(None, *_REASONING_FIELDS)), "uau")
        or capabilities
    )


def _closing(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    return replace(
        capabilities, closes_final=not trials.render(capabilities, "ua").rstrip().endswith(text_mark(1))
    )


def _calls(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    options = _each(ids=("any", "nine", "named"), call_content=("", None, " "), arguments=("object", "text"))
    found = _first(trials, capabilities, options, "uc")
    if found is None:
        return replace(capabilities, renders_calls=False)
    # A template that prints text arguments as they stand gives the model back exactly what it wrote.
    as_text = replace(found, arguments="text")
    user, call = chat("uc")
    broken = replace(call, tool_calls=(replace(call.tool_calls[0], arguments=f'{{"{NAME}'),))
    if trials.render(as_text, "uc") == trials.render(found, "uc") and NAME in trials.render(
        as_text, [user, broken]
    ):
        return as_text
    return found


def _results(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    options = _each(
        listed_roles=(capabilities.listed_roles, capabilities.listed_roles | {"tool"}),
        names_results=(False, True),
    )
    found = _first(trials, capabilities, options, "uct", "uctau")
    if found is None or not (found.renders_calls or found.lists_tools or _knows_results(trials, found)):
        return replace(capabilities, results="dropped")
    if found.ids != "any" or not trials.keeps(found, "utau", "uatau", "ucttau", "tau", "uctautau"):
        found = replace(found, results="paired")
    return found


def _knows_results(trials: Trials, capabilities: TemplateCapabilities) -> bool:
    """False where the template would print any role's name, for then the model has never seen this one."""
    fitted = trials.fit(capabilities, "uct")
    prompt = trials.render_fitted(fitted)
    fitted.messages[-1]["role"] = _UNKNOWN_ROLE
    return trials.render_fitted(fitted).lower().replace(_UNKNOWN_ROLE, "tool") != prompt.lower()


def _sample(role: str, **fields: Any) -> list[Message]:
    pattern, at = _SAMPLES[role]
    messages = chat(pattern)
    messages[at] = replace(messages[at], **fields)
    return messages


def _empty_content(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    for role in _SAMPLES:
        if trials.keeps(capabilities, _sample(role)):
            options = [{}, *({"fillers": {**capabilities.fillers, role: filler}} for filler in _FILLERS)]
            capabilities = _first(trials, capabilities, options, _sample(role, content="")) or capabilities
    return capabilities


def _system(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    options = _each(system=("kept", "kept-before-user", "dropped"))
    capabilities = _first(trials, capabilities, options, "su", "suau", "sua") or replace(
        capabilities, system="dropped"
    )
    late = ("uasu", "suasu", "us", "usu", "usau", "uasau", "uassu", "uctsau")
    return replace(
        capabilities, late_system=capabilities.system == "kept" and trials.keeps(capabilities, *late)
    )


def _order(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    for previous, kind in product(_LEADING_TO, _GOING_ON):
        if ("call" in (previous, kind) and not capabilities.renders_calls) or (
            previous == "tool" and capabilities.results == "dropped"
        ):
            continue
        before, after = _LEADING_TO[previous], _GOING_ON[kind]
        chats = (before + after, before + after[0] if before else "s" + after)
        if trials.keeps(capabilities, *chats) and not (
            previous == "start" and _reads_as_user(trials, capabilities, after)
        ):
            continue
        repairs: list[Repair] = ["assistant"] if kind == "user" else ["user"]
        if previous == kind != "call":
            repairs.insert(0, "merge")
        options = [{"repairs": {**capabilities.repairs, (previous, kind): repair}} for repair in repairs]
        capabilities = _first(trials, capabilities, options, *chats) or capabilities
    return capabilities


def _userless(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    chats = ("s", "a", "sa")
    keeps_tools = all(
        tool.name in trials.render(capabilities, each) for tool in trials.tools for each in chats
    )
    return replace(capabilities, needs_user=not (keeps_tools and trials.keeps(capabilities, *chats)))


def _reads_as_user(trials: Trials, capabilities: TemplateCapabilities, pattern: str) -> bool:
    """Whether an opening assistant turn is taken for the user's."""
    return pattern[0] == "a" and trials.render(capabilities, pattern) == trials.render(
        capabilities, "u" + pattern[1:]
    )


def _parallel_calls(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    if not capabilities.renders_calls:
        return capabilities
    if not trials.keeps(capabilities, "upttau"):
        capabilities = replace(capabilities, several_calls="apart")
        prompt = trials.render(capabilities, "uptt")
        second_call = tool_mark(1 + SECOND_CALL)
        if prompt.count(second_call, 0, prompt.find(text_mark(2))) > 1:
            # The first result was labelled with the second call's name.
            capabilities = replace(capabilities, several_calls="interleaved", ids="unique", results="paired")
    one_id = [
        replace(
            each, tool_call_id="call", tool_calls=tuple(replace(call, id="call") for call in each.tool_calls)
        )
        for each in chat("upttaupttau")
    ]
    if capabilities.ids == "any" and not trials.keeps(capabilities, one_id):
        capabilities = (
            _first(trials, capabilities, [{"ids": "unique", "results": "paired"}], one_id) or capabilities
        )
    return capabilities


def _result_ids(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    """Ids tell which call a result answers only if they show in the prompt, on calls and on results."""
    fitted = trials.fit(capabilities, "uptt")
    calls = [call for turn in fitted.messages for call in turn.get("tool_calls", ())]
    results = [turn for turn in fitted.messages if turn["role"] == "tool"]
    if not (calls and results) or capabilities.several_calls == "interleaved":
        return replace(capabilities, shows_ids=False)
    # With one name for both calls, a template that only looks names up by id shows no difference.
    calls[1]["function"]["name"] = calls[0]["function"]["name"]
    prompts = [trials.render_fitted(fitted)]
    for (first, second), key in ((calls, "id"), (results, "tool_call_id")):
        first[key], second[key] = second[key], first[key]
        prompts.append(trials.render_fitted(fitted))
    return replace(capabilities, shows_ids=prompts[0] != prompts[1] != prompts[2])


def _call_text(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    if not capabilities.renders_calls:
        return capabilities
    loops = [_with_reasoning(pattern) for pattern in ("ubt", "ubtbt")]
    if trials.keeps(capabilities, "ubt", "ubtau", "ubtbt", *loops):
        options = [{"repairs": {**capabilities.repairs, ("assistant", "call"): "merge"}}]
        needs_repair = ("assistant", "call") in capabilities.repairs
        return (needs_repair and _first(trials, capabilities, options, "uactau")) or capabilities
    capabilities, as_reasoning = (
        replace(capabilities, call_text="own-turn"),
        replace(capabilities, call_text="reasoning"),
    )
    loop = _with_reasoning("uctbt")
    erases_reasoning = trials.render(capabilities, loop).count(REASONING) < trials.render(
        as_reasoning, loop
    ).count(REASONING)
    if erases_reasoning or trials.keeps(as_reasoning, "ubtau", *loops):
        capabilities = as_reasoning
    before_answer = between(trials.render(capabilities, "uau"), text_mark(0), text_mark(1))
    before_name = between(trials.render(capabilities, "uct"), text_mark(0), tool_mark(1))
    slot = find_slot(before_answer, before_name)
    if slot and trials.render(capabilities, "uctct").count(slot.call_opener) > 1:
        return _first(trials, capabilities, [{"text_slot": slot}], "ubtau", *loops) or capabilities
    return capabilities


def _with_reasoning(pattern: str) -> list[Message]:
    return [
        replace(each, reasoning=REASONING) if each.role == "assistant" else each for each in chat(pattern)
    ]


def _extras(trials: Trials, capabilities: TemplateCapabilities) -> TemplateCapabilities:
    named = frozenset(role for role in _SAMPLES if _shows_name(trials, capabilities, role))
    on_text, on_call = (_reasoning_field(trials, capabilities, pattern) for pattern in ("ua", "uct"))
    return replace(
        capabilities,
        named_roles=named,
        reasoning_field=on_text or on_call,
        call_reasoning_field=on_call or on_text,
    )


def _shows_name(trials: Trials, capabilities: TemplateCapabilities, role: str) -> bool:
    return NAME in trials.render(
        replace(capabilities, named_roles=frozenset({role})), _sample(role, name=NAME)
    )


def _reasoning_field(trials: Trials, capabilities: TemplateCapabilities, pattern: str) -> str | None:
    messages = _with_reasoning(pattern)
    # Some templates show reasoning only while thinking is on, which any request can switch it to be.
    thinking = replace(trials, variables={**trials.variables, **_THINKING_ON}, prompts=set())
    for field, each in product(_REASONING_FIELDS, (trials, thinking)):
        candidate = replace(capabilities, reasoning_field=field, call_reasoning_field=field)
        prompt = each.render(candidate, messages, generate=False)
        is_quoted = f"'{REASONING}'" in prompt or f'"{REASONING}"' in prompt
        if REASONING in prompt and not (field == REASONING_PART and is_quoted):
            return field
    return None
