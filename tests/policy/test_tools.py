"""Tool calls through the whole proxy, in several families' notations, streamed and whole."""

from itertools import cycle

import pytest

from tests.parsers.answers import QUESTION, as_format, as_tool, ask, ask_both_ways, named, record
from tests.parsers.families import FAMILIES, serve
from tests.servers.script import Delay, Delta

PORT = record(port={"type": "string", "description": "A port"})
TIDE, MOON = as_tool("tide", PORT, description="Tides"), as_tool("moon", PORT, description="Phases")
STRICT = as_tool("tide", PORT, description="Tides", strict=True)
BREST, CORK = ("tide", {"port": "Brest"}), ("tide", {"port": "Cork"})
FORM = as_format(record(time={"type": "string"}))


class Model:
    """A family's model behind chatshim. Where it thinks, it thinks first."""

    def __init__(self, family, server, chatshim):
        self.family, self.server, self.chatshim = family, server, chatshim

    async def writes(self, text, **body):
        script = self.family.reasoning.format("Hm.") + text
        answer = await ask_both_ways(self.chatshim, self.server, script, **{"tools": [TIDE, MOON]} | body)
        assert answer.reasoning == ("Hm." if self.family.reasoning else "")
        return answer

    @property
    def grammar(self):
        body = self.server.generations[-1].request.body
        return body.get("grammar") or body.get("guided_grammar")


@pytest.fixture(params=zip(FAMILIES, cycle(["llama", "vllm"])), ids=FAMILIES)
async def model(request, fake, proxy):
    name, kind = request.param
    server = serve(fake, name, kind)
    return Model(FAMILIES[name], server, await proxy(server))


async def test_tools_leak_into_content(model):
    """A call is a call and nothing else, however the request let or made the model write it."""
    for body in [
        {},
        {"tool_choice": "auto", "tools": [STRICT]},
        {"tool_choice": "required"},
        {"tool_choice": "any", "stop": "Br"},
        {"tool_choice": named("tide")},
        {"tool_choice": {"type": "function", "name": "tide"}},
        {"response_format": FORM},
        {"response_format": FORM, "tool_choice": named("tide")},
    ]:
        answer = await model.writes(model.family.calling("Brest"), **body)
        assert (answer.calls, answer.text, answer.finish) == ([BREST], "", "tool_calls"), body
        assert model.grammar, body


async def test_tools_delta_shape(model):
    """Folding a stream checks each delta's index, id, type and name."""
    ports = ["Brest", "Cork"] if model.family.between is not None else ["Brest"]
    written = model.family.calling(*ports)
    assert (await model.writes(written)).calls == [BREST, CORK][: len(ports)]
    for one in ({"parallel_tool_calls": False}, {"tool_choice": named("tide")}):
        answer = await model.writes(written, **one)
        assert (answer.calls, answer.finish) == ([BREST], "tool_calls")


async def test_a_call_that_is_cut_finishes_as_length(model):
    written = model.family.calling("Brest " * 60)
    for body in ({}, {"tool_choice": "required", "tools": [STRICT]}):
        answer = await model.writes(written, max_tokens=70, **body)
        assert (answer.finish, answer.text, answer.raw_calls[0][0]) == ("length", "", "tide")
    assert (await model.writes(model.family.calling("Brest END"), stop="END")).finish == "length"


async def test_the_model_may_answer_instead(model):
    for text, body in [
        ("At noon.", {}),
        ("At noon.", {"tools": [STRICT]}),
        ('{"time": "12"}', {"response_format": FORM}),
    ]:
        answer = await model.writes(model.family.answer.format(text), **body)
        assert (answer.text, answer.calls, answer.finish) == (text, [], "stop")


async def test_a_call_and_its_result_go_back_to_the_model(model):
    called = await model.writes(model.family.calling("Brest"))
    call = {
        "id": called.ids[0],
        "type": "function",
        "function": {"name": "tide", "arguments": called.raw_calls[0][1]},
    }
    chat = [
        {"role": "user", "content": "Tide?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "14:05"},
    ]
    answer = await model.writes(model.family.answer.format("Soon."), messages=chat)
    assert answer.text == "Soon."
    after_question = model.server.generations[-1].prompt.rpartition("Tide?")[2]
    assert 0 <= after_question.find("Brest") < after_question.find("14:05")


@pytest.fixture
async def qwen(fake, proxy):
    server = serve(fake, "qwen-3")
    return Model(FAMILIES["qwen-3"], server, await proxy(server))


async def test_arguments_stream_as_they_come(qwen):
    qwen.server.script(
        *(step for piece in qwen.family.calling("a|b|c").split("|") for step in (piece, Delay(0.02)))
    )
    assert (await ask(qwen.chatshim, tools=[STRICT], stream=True)).fragments >= 3


async def test_with_tool_choice_none_a_call_is_only_text(qwen):
    answer = await qwen.writes(written := qwen.family.calling("Brest"), tools=[STRICT], tool_choice="none")
    assert (answer.text, answer.calls, answer.finish, qwen.grammar) == (written, [], "stop", None)
    assert "Tides" not in qwen.server.generations[-1].prompt


@pytest.mark.parametrize(
    "choice",
    [
        named("tide"),
        {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named("tide")]}},
        {"type": "allowed_tools", "mode": "required", "tools": [named("tide"), {"type": "web_search"}]},
    ],
)
async def test_the_grammar_offers_only_the_chosen_tools(qwen, choice):
    await qwen.writes(qwen.family.calling("Brest"), tool_choice=choice, response_format=FORM)
    assert "tide" in qwen.grammar
    assert "moon" not in qwen.grammar
    assert "time" not in qwen.grammar


@pytest.mark.parametrize("choice", [None, "auto", {"name": "tide"}])
async def test_legacy_functions_get_one_function_call(qwen, choice):
    body = {"tools": None, "functions": [TIDE["function"]], "function_call": choice}
    answer = await qwen.writes(qwen.family.calling("Brest", "Cork"), **body)
    assert (answer.calls, answer.ids, answer.finish) == ([BREST], [], "function_call")
    assert qwen.grammar


async def test_legacy_history_is_rendered_as_calls_and_results(qwen):
    chat = [
        *QUESTION,
        {
            "role": "assistant",
            "content": None,
            "function_call": {"name": "tide", "arguments": '{"port": "Brest"}'},
        },
        {"role": "function", "name": "tide", "content": "14:05"},
    ]
    await qwen.writes("Soon.", messages=chat, tools=None, functions=[TIDE["function"]])
    assert qwen.family.calling("Brest") in qwen.server.generations[-1].prompt
    assert "<tool_response>\n14:05" in qwen.server.generations[-1].prompt


async def test_a_choice_that_cannot_be_met_is_refused(qwen):
    for body in [
        {"tool_choice": "required"},
        {"tools": [TIDE], "tool_choice": "sometimes"},
        {"tools": [TIDE], "tool_choice": named("moon")},
        {"tools": [TIDE, {"type": "web_search"}], "tool_choice": {"type": "web_search"}},
        {"tools": [TIDE], "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": []}},
    ]:
        answer = await ask(qwen.chatshim, **body)
        assert (answer.status, answer.error["param"]) == (400, "tool_choice"), body


def servers_call(arguments):
    function = {"name": "tide", "arguments": arguments}
    return Delta({"tool_calls": [{"index": 0, "id": "call_12345", "type": "function", "function": function}]})


@pytest.mark.parametrize("kind", ["llama", "vllm"])
async def test_calls_that_the_server_parses_are_checked_too(fake, proxy, kind):
    server = serve(fake, "qwen-3", kind)
    chatshim = await proxy(server, chats_as="chat")
    scripts = servers_call('{"port": 5}'), servers_call('{"port": "Brest"}')
    assert (await ask_both_ways(chatshim, server, *scripts, tools=[STRICT])).calls == [BREST]
    assert (
        await ask_both_ways(chatshim, server, servers_call('{"port": "Br'), tools=[TIDE])
    ).finish == "length"


async def test_a_grammar_that_nothing_would_enforce_is_refused(fake, proxy):
    chatshim = await proxy(serve(fake, "qwen-3"), chats_as="chat")
    answer = await ask(chatshim, tools=[TIDE], grammar="root ::= [ab]")
    assert (answer.status, answer.error["param"]) == (400, "grammar")


async def test_a_template_without_tools_can_call_them_on_the_chat_route(any_fake, proxy):
    chatshim, written = await proxy(any_fake, chats_as="chat"), FAMILIES["smollm-2"].calling("Brest")
    for choice in ("auto", "required"):
        answer = await ask_both_ways(chatshim, any_fake, written, tools=[TIDE], tool_choice=choice)
        assert (answer.calls, answer.finish) == ([BREST], "tool_calls")
