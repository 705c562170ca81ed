"""Reasoning budgets and llama.cpp's own reply fields, on puppets that would reason for ever."""

import json

import pytest

from tests.parsers.answers import QUESTION, as_format, as_tool, ask, record
from tests.servers.families import FAMILIES
from tests.servers.llama import BUILDS, LATEST, OLD
from tests.servers.proxy import Client
from tests.servers.puppet import puppet_server

pytestmark = pytest.mark.llama

CHAT = "/v1/chat/completions"
DOCUMENT = '{"n": 13}'
FORM = as_format(record(n={"type": "integer"}))
ASKED = {"temperature": 0, "max_tokens": 40}


def endless(name, build, **options):
    family = FAMILIES[name]
    script = family.script(reasoning=[" hm", " hm"], text=[DOCUMENT])
    return puppet_server(family, [script], build, **options)


def counts(answer):
    return answer.reasoning.count("hm"), answer.usage["completion_tokens_details"]["reasoning_tokens"]


@pytest.mark.parametrize("build", [*BUILDS, pytest.param(OLD, marks=pytest.mark.llama_old)])
@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_a_requests_budget_ends_the_reasoning(proxy, build, chats_as):
    with endless("qwen", build) as server:
        chatshim = await proxy(server, chats_as=chats_as)
        assert (await ask(chatshim, **ASKED)).finish == "length"
        for budget, body in [(9, {}), (9, {"stream": True}), (9, {"response_format": FORM}), (0, {})]:
            answer = await ask(chatshim, **ASKED, **body, thinking_budget_tokens=budget)
            assert (answer.text, answer.finish, counts(answer)) == (DOCUMENT, "stop", (budget, budget)), body


@pytest.mark.llama_latest
@pytest.mark.parametrize("name", ["qwen", "qwen3.5", "gpt-oss"])
async def test_the_servers_flag_is_followed(proxy, name):
    tools = {"tools": [as_tool("tide", record(port={"type": "string"}))]}
    with endless(name, LATEST, flags=["--reasoning-budget", "9"]) as server:
        chatshim = await proxy(server, json={"describe": False})
        async with Client(server.url) as alone:
            expected = (await alone.post(CHAT, {"messages": QUESTION, **ASKED})).json
        thought = expected["choices"][0]["message"]["reasoning_content"].count("hm")
        for body in ({"response_format": FORM}, tools, {"stream": True}):
            answer = await ask(chatshim, **ASKED, **body)
            assert (answer.text, answer.finish, counts(answer)) == (DOCUMENT, "stop", (thought, thought)), (
                body
            )
        assert answer.usage["prompt_tokens"] == expected["usage"]["prompt_tokens"]
        # The server's chat route forces a line break before Qwen3.5's closing marker.
        assert answer.usage["completion_tokens"] == expected["usage"]["completion_tokens"] - (
            name == "qwen3.5"
        )
        assert counts(await ask(chatshim, **ASKED, thinking_budget_tokens=20)) == (20, 20)


@pytest.mark.parametrize("build", BUILDS)
async def test_timings_and_verbose_are_returned_and_the_prompt_is_whole(proxy, build):
    with endless("qwen3.5", build) as server:
        chatshim = await proxy(server)
        body = {"messages": QUESTION, "temperature": 0, "max_tokens": 3}
        verbose = (await chatshim.post(CHAT, body | {"verbose": True})).json["__verbose"]
        assert (verbose["content"], verbose["prompt"][-8:]) == (" hm hm hm", "<think>\n")
        events = (await chatshim.post(CHAT, body | {"stream": True, "timings_per_token": True})).events
        timed = [event["timings"]["predicted_n"] for event in events if "hm" in json.dumps(event["choices"])]
        assert timed == [1, 2, 3]
