"""Real llama.cpp holds each family's calls to the tools, and no control token hollows out a document."""

import json
from dataclasses import replace

import pytest

from tests.parsers.answers import as_format, as_tool, ask, record
from tests.servers.families import FAMILIES
from tests.servers.llama import BUILDS
from tests.servers.puppet import puppet_server

pytestmark = pytest.mark.llama

TIDE = as_tool("tide", record(port={"type": "string"}))


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", ["qwen", "gpt-oss", "llama", "mistral", "glm"])
async def test_a_model_that_prefers_a_wrong_name_calls_the_right_one(proxy, build, name):
    family = FAMILIES[name]
    scripts = [family.script(reasoning=["Hm"], call=(tool, {"port": "Brest"})) for tool in ("surf", "tide")]
    with puppet_server(family, scripts, build) as server:
        answer = await ask(await proxy(server), tools=[TIDE], temperature=0, max_tokens=40, stream=True)
    assert (answer.calls, answer.text, answer.finish) == ([("tide", {"port": "Brest"})], "", "tool_calls")


@pytest.mark.parametrize("build", BUILDS)
async def test_one_of_thousands_of_control_tokens_stays_in_a_document(proxy, tap, build):
    family = replace(FAMILIES["mistral"], control=FAMILIES["mistral"].control + " <unused7>")
    family = replace(family, control=" ".join([family.control, *(f"<spare{n}>" for n in range(1000))]))
    with puppet_server(family, [['{"word": "', "<unused7>", '"}', family.eos]], build) as server:
        upstream, form = tap(server), as_format(record(word={"type": "string", "minLength": 5}))
        answer = await ask(await proxy(upstream), response_format=form, temperature=0, max_tokens=20)
    assert json.loads(answer.text) == {"word": "<unused7>"}
    assert len(upstream.generating_requests[-1].body["preserved_tokens"]) < 20
