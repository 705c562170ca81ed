import pytest

from chatshim.request import Message
from tests.parsers.published import CASES, formats, render, turn_of
from tests.parsers.replies import named, read
from tests.templates.published import ROWS

ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|>"
THINKERS = [name for name in ROWS if formats(name)[1].reasoning_format]
OPEN_BY_DEFAULT = (
    "qwen-3.5 qwen-3.6 deepseek-r1-distill-llama deepseek-v3 glm-4.7-flash glm-5.1 minimax-m2 cohere2-moe "
    "nemotron-nano-v2 nemotron-3-nano apriel-1.6 step-3.5-flash"
)
CLOSED_BY_DEFAULT = (
    "gemma-4 qwq deepseek-r1-distill-qwen deepseek-v3.1 deepseek-v3.2 deepseek-v4 "
    "command-r7b-tool-use exaone-4"
)
DEFAULT_STATES = dict.fromkeys(OPEN_BY_DEFAULT.split(), "open") | dict.fromkeys(
    CLOSED_BY_DEFAULT.split(), "closed"
)


@pytest.mark.parametrize(
    ("name", "thinking", "text"),
    [
        ("qwen-3", "possible", "<think>\nHm.\n</think>\n\nNile"),
        ("qwen-3", "closed", "<think>Hm.</think> Nile"),
        ("qwq", "open", "Hm.\n</think>\n\nNile"),
        ("qwq", "open", "<think>\nHm.</think>Nile"),
        ("glm-4.5", "possible", "\n<think>Hm.</think>\nNile"),
        ("granite-3.3", "possible", "<think>Hm.</think><response>Nile</response>"),
        ("gemma-4", "possible", "<|channel>thought\nHm.\n<channel|>Nile"),
        ("seed-oss", "possible", "<seed:think>Hm.</seed:think>Nile"),
        ("ministral-3-reasoning", "possible", "[THINK]Hm.[/THINK]Nile"),
        ("apertus", "possible", "<|inner_prefix|>Hm.<|inner_suffix|>Nile"),
        ("minicpm-3", "possible", "<|thought_start|>\nHm.\n<|thought_end|>\nNile"),
        ("apriel-1.6", "open", "Hm.\n[BEGIN FINAL RESPONSE]\nNile\n[END FINAL RESPONSE]"),
        ("cohere2-moe", "open", "Hm.<|END_THINKING|><|START_TEXT|>Nile<|END_TEXT|>"),
        ("solar-open", "possible", "<|think|>Hm.<|end|><|begin|>assistant<|content|>Nile<|end|><|flush|>"),
        ("solar-open", "possible", "<|think|>Hm.<|end|>assistant<|content|>Nile<|end|>"),
        ("gpt-oss", "possible", f"{ANALYSIS}<|start|>assistant<|channel|>final<|message|>Nile<|return|>"),
        ("gpt-oss", "possible", f"{ANALYSIS}assistant<|channel|>final <|constrain|>json<|message|>Nile"),
        ("gpt-oss", "open", "Hm.<|end|>assistant<|channel|>final<|message|>Nile"),
    ],
)
def test_thoughts_are_split_from_the_answer(name, thinking, text):
    reply = read(formats(name)[1], text, thinking)
    assert (reply.reasoning, reply.text) == ("Hm.", "Nile")


@pytest.mark.parametrize(
    ("thinking", "text", "options", "reasoning", "answer"),
    [
        ("open", "Never closed \n", {}, "Never closed \n", ""),
        ("open", '<tool_call>{"name": "now"}</think>No', {}, '<tool_call>{"name": "now"}', "No"),
        ("open", "a</think>\n\n    b </think> <think>", {}, "a", "    b </think> <think>"),
        ("possible", "The tag <think> opens", {}, "", "The tag <think> opens"),
        ("possible", "<thin air>", {}, "", "<thin air>"),
        ("possible", '{"n": 13}', {"constrained": True}, "", '{"n": 13}'),
        ("closed", "\n\nNile", {}, "", "Nile"),
        ("closed", "\n\n<think> is a tag", {"continued": True}, "", "\n\n<think> is a tag"),
        ("open", " river</think>Nile", {"continued": True}, " river", "Nile"),
    ],
)
def test_markers_count_only_where_thoughts_can_be(thinking, text, options, reasoning, answer):
    reply = read(named(), text, thinking, **options)
    assert (reply.reasoning, reply.text, reply.calls) == (reasoning, answer, [])


@pytest.mark.parametrize("name", ["qwen-3", "gpt-oss", "command-a-reasoning", "solar-open", "llama-3.1"])
def test_markers_in_a_constrained_answer_are_content(name):
    form = formats(name)[1]
    call = form.notation.write_calls(turn_of(CASES["no arguments"]).tool_calls).replace('"', "'")
    answer = f'{{"text": "{" ".join(form.markers)} {call}"}}'
    wrapper = form.output_syntax.wrapper
    reply = read(form, wrapper.open + answer + wrapper.close, constrained=True)
    assert (reply.text, reply.reasoning, reply.calls) == (answer, "", [])


def test_a_call_may_end_thoughts_where_the_family_allows_it():
    reply = read(formats("apertus")[1], '<|inner_prefix|>Hm.<|tools_prefix|>[{"now": {}}]')
    assert (reply.reasoning, reply.calls) == ("Hm.", [("now", {})])


@pytest.mark.parametrize("name", THINKERS)
def test_the_state_comes_from_the_end_of_the_prompt(name):
    form = formats(name)[1]
    state = DEFAULT_STATES.get(name, "possible")
    assert form.thinking(render(name, generate=True)) == state
    for marker in (form.open_reasoning, form.close_reasoning, form.turn_starts[0] + form.open_reasoning):
        history = Message("assistant", "Noon.", reasoning="Hm."), Message("user", f"And {marker}")
        assert form.thinking(render(name, *history, generate=True)) == state
    if state == "possible":
        assert form.thinking(render(name, generate=True) + form.open_reasoning + "So") == "open"
    if state == "open":
        assert form.thinking(render(name, generate=True) + "So" + form.close_reasoning) == "closed"


@pytest.mark.parametrize(
    ("name", "prefill", "state"),
    [
        ("qwen-3", "It is the", "closed"),
        ("qwen-3", "The tag <think> is", "closed"),
        ("qwen-3", "<think>Let me", "open"),
        ("deepseek-r1", "<think>Let me", "open"),
        ("gpt-oss", "It is the", "closed"),
    ],
)
def test_a_prefill_sets_the_state(name, prefill, state):
    assert (
        formats(name)[1].thinking(render(name, Message("assistant", prefill), continue_final=True)) == state
    )


@pytest.mark.parametrize(
    ("name", "effort", "variables", "state"),
    [
        ("qwen-3", "none", {"enable_thinking": False}, "closed"),
        ("qwq", "minimal", {"enable_thinking": True}, "open"),
        (
            "deepseek-v4",
            "max",
            {"enable_thinking": True, "thinking": True, "reasoning_effort": "max"},
            "open",
        ),
        ("cohere2-moe", "none", {"reasoning": False, "reasoning_effort": "none"}, "closed"),
        ("gpt-oss", "minimal", {"reasoning_effort": "low"}, "possible"),
        ("gpt-oss", "xhigh", {"reasoning_effort": "high"}, "possible"),
        ("solar-open", "none", {"reasoning_effort": "minimal"}, "closed"),
        ("seed-oss", "none", {"thinking_budget": 0}, "closed"),
        ("minimax-m2", "none", {}, "open"),
        ("llama-3.1", "high", {}, "closed"),
    ],
)
def test_effort_drives_the_templates_own_switch(name, effort, variables, state):
    form = formats(name)[1]
    assert form.switches(effort) == variables
    assert form.thinking(render(name, generate=True, variables=variables)) == state
