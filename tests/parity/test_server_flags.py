"""Flags that shape the server's chat route shape chatshim's prompts and replies too."""

import json
from datetime import date, timedelta

import pytest

from tests.parity.comparison import CHAT, assert_same, both_ways, observed_puppet, outcome
from tests.servers.families import FAMILIES
from tests.servers.llama import BUILDS, LATEST
from tests.servers.llama_source import published_template

pytestmark = pytest.mark.llama

HISTORY = [
    {"role": "user", "content": "When is high tide?"},
    {"role": "assistant", "content": "At noon.", "reasoning_content": "It was at eleven yesterday."},
    {"role": "user", "content": "And tomorrow?"},
]
REASONING = HISTORY[1]["reasoning_content"]
OFF = ["--reasoning", "off"]


def kwargs(**variables):
    return ["--chat-template-kwargs", json.dumps(variables)]


def puppet(name, build, **options):
    """A puppet that ends its reply at once."""
    family = FAMILIES[name]
    return observed_puppet(family, [[family.eos]], build, **options)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(
    ("family", "flags", "shown"),
    [
        ("qwen", OFF, ["<think>\n\n</think>"]),
        ("glm", OFF + kwargs(clear_thinking=False), [REASONING, "And tomorrow?<|assistant|></think>"]),
        ("gpt-oss", kwargs(reasoning_effort="high", model_identity="You are Ann."), ["high", "You are Ann."]),
        (
            "gpt-oss",
            kwargs(reasoning_effort="low", builtin_tools=["browser", "python"]),
            ["low", "## python"],
        ),
        ("llama", kwargs(date_string="01 May 2020"), ["01 May 2020"]),
    ],
)
async def test_template_variables(proxy, build, family, flags, shown):
    with puppet(family, build, flags=flags) as server:
        same = await assert_same(server, await proxy(server), {"messages": HISTORY, "temperature": 0})
    assert all(text in same.prompt for text in shown)


@pytest.mark.llama_latest
@pytest.mark.parametrize(
    "template",
    ["GLM-4.7-Flash", "LFM3", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "deepseek-ai-DeepSeek-V4"],
)
@pytest.mark.parametrize("preserves", [True, False])
async def test_earlier_reasoning_is_kept_as_the_server_or_the_client_says(proxy, template, preserves):
    flags = [] if preserves else ["--no-reasoning-preserve"]
    with puppet("mistral", LATEST, template=published_template(template), flags=flags) as server:
        client, body = await proxy(server, bos="always"), {"messages": HISTORY, "temperature": 0}
        by_default = await assert_same(server, client, body)
        body["chat_template_kwargs"] = {"preserve_reasoning": not preserves}
        on_request = await assert_same(server, client, body)
    assert (REASONING in by_default.prompt, REASONING in on_request.prompt) == (preserves, not preserves)


@pytest.mark.llama_latest
async def test_a_client_turns_off_thinking_that_the_template_has_two_names_for(proxy):
    with puppet("mistral", LATEST, template=published_template("deepseek-ai-DeepSeek-V3.2")) as server:
        body = {"messages": HISTORY, "temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
        same = await assert_same(server, await proxy(server), body)
    assert same.prompt.endswith("</think>")


@pytest.mark.parametrize("build", BUILDS)
async def test_the_servers_date_does_not_go_stale(proxy, monkeypatch, build):
    class NextWeek(date):
        @classmethod
        def today(cls):
            return date.today() + timedelta(7)

    with puppet("llama", build) as server:
        client, body = await proxy(server), {"model": "m", "messages": HISTORY, "temperature": 0}
        await client.post(CHAT, body)
        monkeypatch.setattr("chatshim.templates.rendering.variables.date", NextWeek)
        later = await outcome(server, client.url, body)
    assert f"Today Date: {NextWeek.today():%d %b %Y}" in later.prompt


@pytest.mark.parametrize("build", BUILDS)
async def test_the_config_and_the_client_override_the_servers_variables(proxy, build):
    flags = kwargs(reasoning_effort="high", model_identity="You are Ann.")
    with puppet("gpt-oss", build, flags=flags) as server:
        client = await proxy(server, template_vars={"model_identity": "You are Bo."})
        body = {"messages": HISTORY, "temperature": 0, "reasoning_effort": "low"}
        prompt = (await outcome(server, client.url, body)).prompt
    assert "You are Bo." in prompt
    assert "Reasoning: low" in prompt


@pytest.mark.parametrize("build", BUILDS)
async def test_flags_about_the_reply_and_the_prefill(proxy, build):
    family, flags = FAMILIES["qwen"], ["--reasoning-format", "none", "--no-prefill-assistant", "--verbose"]
    script = family.script(reasoning=["\nHm\n"], text=["\n\nNoon"])
    with observed_puppet(family, [script], build, flags=flags) as server:
        client, body = await proxy(server), {"messages": HISTORY[:2], "temperature": 0}
        same = await assert_same(server, client, body)
        asked = await both_ways(server, client, body | {"reasoning_format": "auto"})
    assert same.prompt.endswith("<|im_start|>assistant\n")
    assert same.reply["text"] == "<think>\nHm\n</think>\n\nNoon"
    assert same.payloads[0]["__verbose"]["prompt"] == same.prompt
    assert [one.reply["text"] for one in asked] == ["Noon", "Noon"]
