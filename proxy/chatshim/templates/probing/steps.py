"""Learns a template's capabilities. Each step picks the least fitting that keeps its sample chats intact.

A string such as "uctau" stands for a sample chat, with a letter for each turn: see `samples.chat`.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

from msgspec.structs import replace

from chatshim import samples
from chatshim.errors import ConfigError
from chatshim.request import Message
from chatshim.samples import NAME, REASONING
from chatshim.templates.call_ids import new_call_id
from chatshim.templates.capabilities import REASONING_PART, Repair
from chatshim.templates.fitting.call_text import find_slot
from chatshim.templates.fitting.inputs import CALLER_VARIABLES
from chatshim.templates.probing.prober import Prober, between
from chatshim.templates.rendering.template import Template
from chatshim.templates.rendering.variables import preserving_reasoning

_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "thought", "tool_plan", REASONING_PART)
_THINKING_ON = {"thinking": True, "enable_thinking": True, **preserving_reasoning(True)}
_FILLERS = (" ", "...")
_UNKNOWN_ROLE = "zqroleqz"

# For each kind of turn: an ordinary chat that ends in it, and an ordinary continuation that starts with it.
_ENDING_IN = {"start": "", "user": "u", "assistant": "ua", "call": "uc", "tool": "uct"}
_STARTING_WITH = {"user": "uau", "assistant": "au", "call": "ctau"}
# For each role: a chat, and the index of such a turn in it.
_ROLE_SAMPLES = {"system": ("su", 0), "user": ("uau", 0), "assistant": ("uau", 1), "tool": ("uct", 2)}


def check_renders(template: Template, variables: Mapping[str, Any]) -> None:
    """Raises `ConfigError` unless the template can render one user turn."""
    _require_basics(Prober(template, variables, []))


def probe_without_tools(prober: Prober) -> None:
    """Learns the capabilities for chats that have no tools."""
    _require_basics(prober)
    prober.learn(lists_tools=False)
    _probe_details(prober)


def probe_with_tools(prober: Prober) -> bool:
    """Learns the capabilities for chats that have tools. Returns False if the template does not list them."""
    if lists_tools := _probe_basics(prober) and _shows_tools(prober, "u", "uau"):
        _probe_details(prober)
    return lists_tools


def _probe_basics(prober: Prober) -> bool:
    """Learns what the template needs to render anything at all, and returns whether it then does."""
    renders = prober.learn_first(
        "u",
        roles_needing_parts=(frozenset(), frozenset(samples.ROLES.values())),
        required_variables=((), tuple(CALLER_VARIABLES)),
        needs_tool_list=(False, True),
    )
    if renders:
        prober.learn_first("uau", required_reasoning_field=(None, *_REASONING_FIELDS))
    return renders


def _require_basics(prober: Prober) -> None:
    if not _probe_basics(prober):
        no_text = (
            f"The chat template {prober.template.name} writes no user text. "
            "It must be Jinja that writes the `content` of each of `messages`"
        )
        raise ConfigError(prober.errors[0] if prober.errors else no_text)


def _probe_details(prober: Prober) -> None:
    """Runs the remaining steps. Each relies on what the earlier ones have learned."""
    prober.learn(closes_final=not prober.render("ua").rstrip().endswith(samples.text(1)))
    _probe_calls(prober)
    _probe_results(prober)
    _probe_empty_content(prober)
    _probe_system(prober)
    _probe_order(prober)
    without_user = ("s", "a", "sa")
    prober.learn(needs_user=not (_shows_tools(prober, *without_user) and prober.keeps(*without_user)))
    if prober.capabilities.renders_calls:
        _probe_parallel_calls(prober)
    prober.learn(shows_ids=_shows_ids(prober))
    prober.learn(named_roles=frozenset(role for role in _ROLE_SAMPLES if _shows_name(prober, role)))
    on_text, on_call = _reasoning_field(prober, "ua"), _reasoning_field(prober, "uct")
    prober.learn(reasoning_field=on_text or on_call, call_reasoning_field=on_call or on_text)
    if prober.capabilities.renders_calls:
        _probe_call_text(prober)
        _probe_empty_reasoning(prober)
    _probe_answer_lead(prober)


def _shows_tools(prober: Prober, *patterns: str) -> bool:
    return all(tool.name in prober.render(pattern) for tool in prober.tools for pattern in patterns)


def _probe_calls(prober: Prober) -> None:
    if not prober.learn_first(
        "uc", ids=("any", "nine", "named"), call_content=("", None, " "), arguments=("object", "text")
    ):
        prober.learn(renders_calls=False)
        return
    # A template that prints text arguments as they stand gives the model back exactly what it wrote.
    as_text = prober.assuming(arguments="text")
    malformed = samples.chat("uc")
    malformed[1].tool_calls[0].arguments = f'{{"{NAME}'
    if as_text.render("uc") == prober.render("uc") and NAME in as_text.render(malformed):
        prober.learn(arguments="text")


def _probe_results(prober: Prober) -> None:
    before = prober.capabilities
    roles = (before.roles_needing_parts, before.roles_needing_parts | {"tool"})
    is_kept = prober.learn_first("uct", "uctau", roles_needing_parts=roles, names_results=(False, True))
    if not (is_kept and (before.renders_calls or before.lists_tools or _knows_tool_role(prober))):
        prober.capabilities = replace(before, results="dropped")
    elif before.ids != "any" or not prober.keeps("utau", "uatau", "ucttau", "tau", "uctautau"):
        prober.learn(results="paired")


def _knows_tool_role(prober: Prober) -> bool:
    """Returns False if the template would print any role's name, for then the model never saw this one."""
    fitted = prober.fit("uct")
    prompt = prober.render(fitted)
    fitted.messages[-1]["role"] = _UNKNOWN_ROLE
    return prober.render(fitted).lower().replace(_UNKNOWN_ROLE, "tool") != prompt.lower()


def _role_sample(role: str, **fields: Any) -> list[Message]:
    """Returns a sample chat in which one turn of this role has these fields."""
    pattern, index = _ROLE_SAMPLES[role]
    messages = samples.chat(pattern)
    messages[index] = replace(messages[index], **fields)
    return messages


def _probe_empty_content(prober: Prober) -> None:
    for role in _ROLE_SAMPLES:
        if prober.keeps(_role_sample(role)):
            known = prober.capabilities.fillers
            options = [known, *(known | {role: filler} for filler in _FILLERS)]
            prober.learn_first(_role_sample(role, content=""), fillers=options)


def _probe_system(prober: Prober) -> None:
    if not prober.learn_first("su", "suau", "sua", system=("kept", "kept-before-user")):
        prober.learn(system="dropped")
    late = ("uasu", "suasu", "us", "usu", "usau", "uasau", "uassu", "uctsau")
    prober.learn(late_system=prober.capabilities.system == "kept" and prober.keeps(*late))


def _probe_order(prober: Prober) -> None:
    """Learns which kinds of turn may not be neighbours, and how to repair each such pair."""
    for previous, kind in product(_ENDING_IN, _STARTING_WITH):
        known = prober.capabilities
        if "call" in (previous, kind) and not known.renders_calls:
            continue
        if previous == "tool" and known.results == "dropped":
            continue
        before, after = _ENDING_IN[previous], _STARTING_WITH[kind]
        chats = (before + after, before + after[0] if before else "s" + after)
        # Some templates take an opening assistant turn for the user's.
        is_misread = chats[0] == "au" and prober.render("au") == prober.render("uu")
        if prober.keeps(*chats) and not is_misread:
            continue
        repairs: list[Repair] = ["assistant"] if kind == "user" else ["user"]
        if previous == kind != "call":
            repairs.insert(0, "merge")
        prober.learn_first(*chats, repairs=[known.repairs | {(previous, kind): repair} for repair in repairs])


def _probe_parallel_calls(prober: Prober) -> None:
    if not prober.keeps("upttau"):
        prober.learn(parallel_calls="apart")
        prompt = prober.render("uptt")
        if prompt.count(samples.tool_name(1 + samples.SECOND_CALL), 0, prompt.find(samples.text(2))) > 1:
            # The first result was labelled with the second call's name.
            prober.learn(parallel_calls="interleaved", ids="unique", results="paired")
    with_one_id = samples.chat("upttaupttau")
    for message in with_one_id:
        message.tool_call_id = "call"
        for call in message.tool_calls:
            call.id = "call"
    if prober.capabilities.ids == "any" and not prober.keeps(with_one_id):
        prober.learn_first(with_one_id, ids=["unique"], results=["paired"])


def _shows_ids(prober: Prober) -> bool:
    """Returns whether ids show in the prompt, both on calls and on results."""
    fitted = prober.fit("uptt")
    calls = [call for turn in fitted.messages for call in turn.get("tool_calls", ())]
    results = [turn for turn in fitted.messages if turn["role"] == "tool"]
    if not (calls and results) or prober.capabilities.parallel_calls == "interleaved":
        return False
    # With one name for both calls, a template that only looks names up by id shows no difference.
    calls[1]["function"]["name"] = calls[0]["function"]["name"]
    prompts = [prober.render(fitted)]
    for (first, second), key in ((calls, "id"), (results, "tool_call_id")):
        first[key], second[key] = second[key], first[key]
        prompts.append(prober.render(fitted))
    return prompts[0] != prompts[1] != prompts[2]


def _shows_name(prober: Prober, role: str) -> bool:
    return NAME in prober.assuming(named_roles=frozenset({role})).render(_role_sample(role, name=NAME))


def _reasoning_field(prober: Prober, pattern: str) -> str | None:
    """Returns the field of a message from which the template reads reasoning in this chat, if any."""
    messages = samples.chat(pattern, reasoning=True)
    # Some templates show reasoning only while thinking is on, which any request can switch it to be.
    thinking = replace(prober, variables={**prober.variables, **_THINKING_ON}, prompts=set())
    for field, each in product(_REASONING_FIELDS, (prober, thinking)):
        candidate = each.assuming(reasoning_field=field, call_reasoning_field=field)
        prompt = candidate.render(messages, add_generation_prompt=False)
        is_quoted = f"'{REASONING}'" in prompt or f'"{REASONING}"' in prompt
        if REASONING in prompt and not (field == REASONING_PART and is_quoted):
            return field
    return None


def _probe_call_text(prober: Prober) -> None:
    """Learns how the text beside a call can reach the prompt without erasing earlier reasoning."""
    tool_loops = [samples.chat(pattern, reasoning=True) for pattern in ("ubt", "ubtbt")]
    if prober.keeps("ubt", "ubtau", "ubtbt", *tool_loops):
        if ("assistant", "call") in (repairs := prober.capabilities.repairs):
            prober.learn_first("uactau", repairs=[repairs | {("assistant", "call"): "merge"}])
        return
    prober.learn(call_text="own-turn")
    as_reasoning = prober.assuming(call_text="reasoning")
    chat = samples.chat("uctbt", reasoning=True)
    erases_reasoning = prober.render(chat).count(REASONING) < as_reasoning.render(chat).count(REASONING)
    if erases_reasoning or as_reasoning.keeps("ubtau", *tool_loops):
        prober.learn(call_text="reasoning")
    before_answer = between(prober.render("uau"), samples.text(0), samples.text(1))
    before_name = between(prober.render("uct"), samples.text(0), samples.tool_name(1))
    slot = find_slot(before_answer, before_name)
    if slot and prober.render("uctct").count(slot.call_opener) > 1:
        prober.learn_first("ubtau", *tool_loops, text_slot=[slot])


def _probe_empty_reasoning(prober: Prober) -> None:
    """Learns whether blank reasoning makes a tool loop extend its prompt while thinking is off."""
    if not (prober.capabilities.call_reasoning_field and "enable_thinking" in prober.template.variables_read):
        return
    off = replace(prober, variables={**prober.variables, "enable_thinking": False}, prompts=set())
    prompt, loop = off.render("u"), samples.chat("uct")
    loop[1].tool_calls[0].id = loop[2].tool_call_id = new_call_id()
    if not off.render(loop).startswith(prompt):
        with_blank = off.assuming(drops_empty_reasoning=True).render(loop)
        prober.learn(drops_empty_reasoning=with_blank.startswith(prompt))


def _probe_answer_lead(prober: Prober) -> None:
    """Learns the whitespace that the template writes before an answer, unless it also trims the answer."""
    answered = prober.render("ua", add_generation_prompt=False)
    lead = answered.partition(samples.text(1))[0].removeprefix(prober.render("u"))
    if lead.isspace():
        generated = lead + samples.text(1)
        if lead + generated in prober.render(_role_sample("assistant", content=generated)):
            prober.learn(answer_lead=lead)
