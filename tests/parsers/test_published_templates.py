"""What published templates write for a turn is read back as that turn."""

import pytest

from chatshim.request import Message
from tests.parsers.published import CASES, formats, turn_of, written
from tests.parsers.replies import read
from tests.templates.published import ROWS

WRITTEN = {
    "hermes": "qwen-2.5 qwq qwen-3 qwen-3-instruct-2507 granite-4.0 hermes-3-tool-use exaone-4",
    "mistral-nemo": "mistral-7b-v0.3 mistral-nemo",
    "nemotron": "nemotron-nano-v2",
    "jamba": "jamba-1.6 apriel-1.6",
    "firefunction": "firefunction-v2",
    "gigachat": "gigachat-3.1",
    "llama": "llama-3.1 llama-3.2 llama-4 llama-4-early",
    "command-r": "command-r-plus-tool-use",
    "cohere": "command-r7b-tool-use command-a-reasoning cohere2-moe",
    "apertus": "apertus",
    "mistral": "ministral-3-reasoning devstral-small-2507",
    "mistral-ids": "mistral-small-3.2",
    "deepseek-r1": "deepseek-r1 deepseek-r1-distill-llama deepseek-r1-distill-qwen deepseek-v3",
    "deepseek-v3.1": "deepseek-v3.1",
    "kimi": "kimi-k2 kimi-k2-instruct kimi-k2-thinking",
    "solar": "solar-open",
    "functionary-v3.1": "functionary-v3.1",
    "functionary-v3.2": "functionary-v3.2",
    "qwen-coder": "qwen-3-coder qwen-3.5 qwen-3.6 nemotron-3-nano step-3.5-flash",
    "seed": "seed-oss",
    "glm": "glm-4.5 glm-4.6 glm-4.7-flash glm-5.1",
    "minimax": "minimax-m2",
    "deepseek-v3.2": "deepseek-v3.2",
    "deepseek-v4": "deepseek-v4",
    "lfm": "lfm-2.5",
    "minicpm": "minicpm-3",
    "gemma": "gemma-4",
    "harmony": "gpt-oss",
}
WRITERS = {name: family for family, names in WRITTEN.items() for name in names.split()}
ONLY_LISTED = {"granite-3.3": "granite", "smollm-3": "hermes", "lfm-2": "lfm"}
CALLS_PER_TURN = {
    "llama-3.1": 1,
    "llama-3.2": 1,
    "gpt-oss": 1,
    "gigachat-3.1": 1,
    "deepseek-r1-distill-llama": 2,
}
"""These templates end the turn after so many calls."""


@pytest.mark.parametrize("name", ROWS)
def test_the_family_is_detected(name):
    assert formats(name)[1].tool_format == (WRITERS | ONLY_LISTED).get(name, "generic")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ROWS)
def test_calls_round_trip(name, case):
    chat, form = formats(name)
    text = written(name, turn_of(CASES[case]))
    reply = read(form, text)
    assert reply.calls == CASES[case][: CALLS_PER_TURN.get(name)]
    assert (reply.text.strip(), reply.reasoning, reply.unfinished) == ("", "", False)
    assert chat.renders_calls == (name in WRITERS)


@pytest.mark.parametrize("name", ROWS)
def test_text_before_a_call_round_trips(name):
    form = formats(name)[1]
    text = written(name, turn_of(CASES["one"], "Let me look."))
    if not read(form, text).calls or "Let me look." not in text:
        # The template has no turn that holds both, so the text goes where a model would put it.
        tag = "<|python_tag|>" if form.tool_format == "llama" else ""
        text = written(name, Message("assistant", "Let me look."))
        call = written(name, turn_of(CASES["one"])).removeprefix(form.open_reasoning + form.close_reasoning)
        text = text.replace("<think>", "") + tag + call
    reply = read(form, text)
    assert reply.calls == CASES["one"]
    assert (reply.text + reply.reasoning).strip() == "Let me look."


@pytest.mark.parametrize("name", ROWS)
def test_reasoning_before_a_call_round_trips(name):
    form = formats(name)[1]
    text = written(name, turn_of(CASES["one"], reasoning="I need the tide."))
    thinks = "I need the tide." in text
    opened = thinks and form.open_reasoning.strip() not in text
    reply = read(form, text, "open" if opened else "possible")
    assert (reply.calls, reply.text.strip()) == (CASES["one"], "")
    assert reply.reasoning == ("I need the tide." if thinks else "")
