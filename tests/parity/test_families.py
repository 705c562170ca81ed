"""Each model family gets the same prompt and sampling, and gives the same reply, through chatshim."""

from dataclasses import dataclass

import pytest

from tests.parity.comparison import assert_same, both_ways, observed_puppet, outcome
from tests.servers.families import FAMILIES, Family
from tests.servers.llama import BUILDS, LATEST
from tests.servers.process import Server
from tests.servers.proxy import chatshim_process, config_for
from tests.servers.puppet import PuppetServer

pytestmark = pytest.mark.llama

PORT = {"port": {"type": "string", "description": "A port."}}
PARAMETERS = {"type": "object", "properties": PORT, "required": ["port"]}
TOOLS = [
    {"type": "function", "function": {"name": "tides", "description": "Tides.", "parameters": PARAMETERS}}
]
TIDES = ("tides", {"port": "Brest"})
SCRIPTS = {
    "answer": {"reasoning": ["Hm"], "text": ["High", " tide"]},
    "wrong name": {"reasoning": ["Look"], "call": ("ebb", TIDES[1])},
    "call": {"reasoning": ["Look"], "call": TIDES},
    "json": {"reasoning": ["Form"], "text": ['{"port":', ' "Vigo"}']},
    "endless reasoning": {"reasoning": ["Wait", "Wait"], "text": ["Low", " water"]},
}

SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": "When is high tide?"}
ANSWER = {"role": "assistant", "content": "At noon.", "reasoning_content": "It was at eleven yesterday."}
FOLLOW_UP = {"role": "user", "content": "And tomorrow?"}
FUNCTION = {"name": "tides", "arguments": '{"port": "Cork"}'}
CALL = {"role": "assistant", "tool_calls": [{"id": "abc123xyz", "type": "function", "function": FUNCTION}]}
REASONED_CALL = CALL | {"reasoning_content": "I need the table."}
RESULT = {"role": "tool", "tool_call_id": "abc123xyz", "content": "12:04"}


@dataclass
class Rig:
    family: Family
    build: int | str
    server: PuppetServer
    proxy: Server

    def body(self, *scripts, **fields):
        playing = self.server.playing(*(self.family.script(**SCRIPTS[name]) for name in scripts))
        return {"messages": [QUESTION], **playing, **fields}

    async def assert_same(self, *scripts, **fields):
        return await assert_same(self.server, self.proxy, self.body(*scripts, **fields))

    async def both_ways(self, *scripts, **fields):
        return await both_ways(self.server, self.proxy, self.body(*scripts, **fields))


@pytest.fixture(scope="module", params=BUILDS)
def build(request):
    return request.param


@pytest.fixture(scope="module", params=FAMILIES)
def rig(request, build):
    family = FAMILIES[request.param]
    scripts = [family.script(**script) for script in SCRIPTS.values()]
    with (
        observed_puppet(family, scripts, build, flags=["--presence-penalty", 1.5, "--top-k", 20]) as server,
        chatshim_process(config=config_for(server)) as proxy,
    ):
        yield Rig(family, build, server, proxy)


CHATS = {
    "one turn": {},
    "a system turn": {"messages": [SYSTEM, QUESTION]},
    "a developer turn": {"messages": [SYSTEM | {"role": "developer"}, QUESTION]},
    "text parts": {"messages": [{"role": "user", "content": [{"type": "text", "text": "High tide?"}]}]},
    "earlier reasoning": {"messages": [SYSTEM, QUESTION, ANSWER, FOLLOW_UP]},
    "tools": {"tools": TOOLS},
    "a tool's result": {"tools": TOOLS, "messages": [SYSTEM, QUESTION, CALL, RESULT]},
    "reasoning before a call": {"tools": TOOLS, "messages": [QUESTION, REASONED_CALL, RESULT]},
    "an earlier call": {"tools": TOOLS, "messages": [QUESTION, REASONED_CALL, RESULT, ANSWER, FOLLOW_UP]},
    "template variables": {
        "messages": [QUESTION, ANSWER, FOLLOW_UP],
        "chat_template_kwargs": {
            "clear_thinking": False,
            "reasoning_effort": "high",
            "date_string": "Monday",
        },
    },
    "a stream": {"stream": True},
}
SAMPLING = {
    "penalties of zero": {"presence_penalty": 0, "frequency_penalty": 0},
    "OpenAI's fields": {"top_p": 0.5, "seed": 7, "presence_penalty": 0.25, "frequency_penalty": 0.5},
    "llama.cpp's fields": {
        "top_k": 0,
        "min_p": 0,
        "repeat_penalty": 1.1,
        "samplers": ["top_k", "temperature"],
    },
}


@pytest.mark.parametrize("fields", [*CHATS.values(), *SAMPLING.values()], ids=[*CHATS, *SAMPLING])
async def test_an_answer(rig, fields):
    same = await rig.assert_same("answer", **fields)
    assert same.reply["text"] == "High tide"


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("choice", ["auto", "required"])
async def test_a_call(rig, choice, stream):
    same = await rig.assert_same("call", tools=TOOLS, tool_choice=choice, stream=stream)
    assert same.reply["calls"] == [TIDES]


async def test_a_wrong_tool_name_is_never_written(rig):
    body = rig.body("wrong name", "call", tools=TOOLS)
    assert (await outcome(rig.server, rig.proxy.url, body)).reply["calls"] == [TIDES]
    if rig.build == LATEST:  # Earlier builds leave Llama's calls unconstrained.
        await assert_same(rig.server, rig.proxy, body)


async def test_the_token_limit(rig):
    same = await rig.assert_same("endless reasoning", max_tokens=5 if rig.family.after_reasoning else 1)
    assert same.reply["finish"] == "length"


async def test_a_stop_string(rig):
    same = await rig.assert_same("answer", stop=[" tide"])
    assert same.reply["text"] == "High"


async def test_unfinished_reasoning_goes_on(rig):
    messages = [QUESTION, {"role": "assistant", "content": "", "reasoning_content": "The moon"}]
    body = rig.body("answer", messages=messages, max_tokens=1)
    prompt = (await outcome(rig.server, rig.proxy.url, body)).prompt
    assert prompt.endswith("The moon") == bool(rig.family.after_reasoning)
    if rig.build == LATEST and rig.family.after_reasoning:  # Earlier builds refuse it.
        assert prompt == (await outcome(rig.server, rig.server.url, body)).prompt


async def test_a_schema(rig):
    """The prompts are not compared, since chatshim may describe the schema to the model."""
    schema = {"type": "json_schema", "json_schema": {"name": "port", "schema": PARAMETERS}}
    alone, proxied = await rig.both_ways("json", response_format=schema)
    assert proxied.reply == alone.reply | {"text": alone.reply["text"].strip()}
    assert proxied.reply["text"] == '{"port": "Vigo"}'


async def test_a_reasoning_budget(rig):
    """The server alone misses the budget on some families, and counts a newline in the prompt on others."""
    alone, proxied = await rig.both_ways("endless reasoning", thinking_budget_tokens=9)
    assert (proxied.reply["text"], proxied.reply["finish"]) == ("Low water", "stop")
    assert proxied.reply["reasoning"].count("Wait") <= 9
    if alone.reply["text"]:
        assert proxied.reply["reasoning"].startswith(alone.reply["reasoning"])
