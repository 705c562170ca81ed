"""Stop strings beside reasoning, and the fields that switch reasoning or say where it is returned."""

import pytest

from tests.parsers.answers import QUESTION, as_tool, ask, ask_both_ways, record
from tests.parsers.families import FAMILIES, THINKERS, serve


def written(name, reasoning, answer):
    return FAMILIES[name].reasoning.format(reasoning) + FAMILIES[name].answer.format(answer)


@pytest.mark.parametrize("name", THINKERS)
async def test_reasoning_stop_inside(fake, proxy, name):
    server = serve(fake, name, "vllm")
    script = written(name, "Question: when? Noon.", "At noon.\nQuestion: more")
    answer = await ask_both_ways(await proxy(server), server, script, stop=["Question:"])
    assert (answer.reasoning, answer.text, answer.finish) == ("Question: when? Noon.", "At noon.\n", "stop")


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
@pytest.mark.parametrize("kind", ["llama", "vllm", "tgi"])
async def test_no_server_stops_in_the_reasoning_or_the_space_after_it(fake, proxy, kind, chats_as):
    server = fake(kind)
    chatshim = await proxy(server, reasoning_format="think", chats_as=chats_as)
    answer = await ask_both_ways(chatshim, server, written("qwen-3", "A\nB", "One\nTwo"), stop="\n")
    assert (answer.reasoning, answer.text, answer.finish) == ("A\nB", "One", "stop")


@pytest.mark.parametrize(
    ("text", "body", "expected"),
    [
        ("At noon. Quest", {}, "At noon. Quest"),
        ("A Question: B", {"include_stop_str_in_output": True}, "A Question:"),
        ("Question: B", {}, ""),
        ("Quest" + FAMILIES["qwen-3"].calling("Quest"), {"tools": [as_tool("tide", record())]}, "Quest"),
    ],
)
async def test_the_answer_keeps_what_comes_before_a_stop(fake, proxy, text, body, expected):
    server = serve(fake, "qwen-3")
    script = written("qwen-3", "Hm", text)
    answer = await ask_both_ways(await proxy(server), server, script, stop="Question:", **body)
    assert (answer.text, len(answer.calls)) == (expected, len(body.get("tools", ())))


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
@pytest.mark.parametrize(
    ("body", "is_on"),
    [
        ({"enable_thinking": False}, False),
        ({"thinking": {"type": "disabled"}}, False),
        ({"enable_thinking": True, "reasoning_effort": "none"}, True),
        ({"enable_thinking": False, "chat_template_kwargs": {"enable_thinking": True}}, True),
    ],
)
async def test_reasoning_top_level_switch(fake, proxy, chats_as, body, is_on):
    server = serve(fake, "qwen-3.5")
    await ask(await proxy(server, chats_as=chats_as), **body)
    assert server.generations[-1].prompt.endswith("<think>\n" if is_on else "<think>\n\n</think>\n\n")


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
async def test_reasoning_field_chooses_the_key(fake, proxy, key):
    server = serve(fake, "qwen-3")
    server.default = [written("qwen-3", "so", "Noon.")]
    chatshim = await proxy(server, reasoning_field=key)
    whole = await chatshim.post("/v1/chat/completions", {"messages": QUESTION})
    streamed = await chatshim.post("/v1/chat/completions", {"messages": QUESTION, "stream": True})
    for part in (whole.json["choices"][0]["message"], streamed.events[1]["choices"][0]["delta"]):
        assert {name: text for name, text in part.items() if "reasoning" in name} == {key: "so"}


@pytest.mark.parametrize("name", ["qwen-3", "qwen-3.5"])
async def test_reasoning_format_none_leaves_the_reasoning_in_the_content(fake, proxy, name):
    server = serve(fake, name)
    script = written(name, "Hm, so.", "Noon.")
    answer = await ask_both_ways(await proxy(server), server, script, reasoning_format="none")
    assert (answer.reasoning, answer.text) == ("", "<think>\nHm, so.\n</think>\n\nNoon.")
