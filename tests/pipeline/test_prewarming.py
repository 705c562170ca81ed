"""After a final answer, an idle server reads the start of the next prompt, and makes way for others."""

import asyncio
import json
from itertools import pairwise

import pytest

from chatshim.pipeline.prewarming import SLICE_TOKENS
from tests.pipeline.agent import ASK, CHATS, REASONING, TEMPLATE, THINK, call_and_result, chat, written_call
from tests.servers.llama import llama_server
from tests.servers.script import Gate

FILE = json.dumps({"content": "line " * 300})
HISTORY = [ASK, *call_and_result("call_1", FILE, reasoning_content=REASONING)]
OTHER = chat({"role": "user", "content": "Hello"})


def next_turn(answer="Done."):
    return [*HISTORY, {"role": "assistant", "content": answer}, {"role": "user", "content": "Thanks."}]


@pytest.fixture
def server(fake):
    server = fake("llama", template=TEMPLATE)
    server.routes["/slots"] = [{"id": 0, "is_processing": False}]
    return server


def slices(server):
    return [generation for generation in server.generations if generation.request.is_prewarming]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def settled(chatshim):
    await until(lambda: not chatshim.gateway.prewarmer.is_busy)


async def answered(chatshim, server, messages=HISTORY, answer=THINK + "Done.", **fields):
    server.script(answer)
    assert (await chatshim.post(CHATS, chat(*messages, **fields))).status == 200


@pytest.mark.parametrize("kind", ["llama", "vllm"])
async def test_the_slices_lead_from_the_first_change_to_the_next_user_turn(proxy, fake, kind):
    server = fake(kind, template=TEMPLATE)
    chatshim = await proxy(server, prewarm=True)
    await answered(chatshim, server)
    await settled(chatshim)
    await chatshim.post(CHATS, chat(*next_turn()))

    last, upcoming = server.generations[0], server.generations[-1]
    unchanged = server.vocabulary.encode(last.prompt.partition("<think>")[0])
    ends = [len(unchanged), *(len(one.prompt_ids) for one in slices(server))]
    assert all(0 < end - start <= SLICE_TOKENS + 1 for start, end in pairwise(ends))
    assert all(upcoming.prompt.startswith(one.prompt) for one in slices(server))
    assert upcoming.prompt.removeprefix(slices(server)[-1].prompt).startswith("Thanks.")


@pytest.mark.parametrize(
    ("messages", "answer", "keys"),
    [
        pytest.param([ASK], THINK + "Done.", {}, id="a first turn"),
        pytest.param(HISTORY, THINK + written_call({}), {}, id="a call"),
        pytest.param([ASK, *call_and_result("call_1", FILE)], "Done.", {}, id="nothing is rewritten"),
        pytest.param(HISTORY, THINK + "Done.", {"prewarm": False}, id="turned off"),
        pytest.param(HISTORY, THINK + "Done.", {"config": {"workers": 2}}, id="several workers and slots"),
    ],
)
async def test_nothing_is_read_after(proxy, server, messages, answer, keys):
    chatshim = await proxy(server, **keys)
    await answered(chatshim, server, messages, answer)
    await settled(chatshim)
    assert not slices(server)


@pytest.mark.parametrize(("prewarm", "slots"), [(True, [{"is_processing": True}]), ("auto", None)])
async def test_a_server_that_is_busy_or_may_be_is_left_alone(proxy, server, prewarm, slots):
    server.routes["/slots"] = slots
    if slots is None:
        del server.routes["/slots"]
    chatshim = await proxy(server, prewarm=prewarm)
    await answered(chatshim, server)
    await settled(chatshim)
    assert server.requests_to("/slots")
    assert not slices(server)


async def test_a_chat_with_an_image_is_left_as_it_is_cached(proxy, fake):
    server = fake("llama", template=TEMPLATE, vision=True)
    chatshim = await proxy(server, prewarm=True)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    await answered(chatshim, server, [{"role": "user", "content": [image]}, *HISTORY[1:]])
    await settled(chatshim)
    assert [generation.request.path for generation in server.generations] == ["/completion"]


async def test_a_server_that_keeps_nothing_is_given_up(proxy, server):
    chatshim = await proxy(server)
    await answered(chatshim, server, [{"role": "system", "content": "rule " * 200}, *HISTORY])
    await settled(chatshim)
    assert len(slices(server)) == 2


async def test_another_conversation_ends_it_at_once(proxy, server):
    chatshim = await proxy(server, prewarm=True)
    server.default = lambda generation: [Gate()] if generation.request.is_prewarming else ["Hi"]
    await answered(chatshim, server)
    await until(lambda: slices(server))
    assert (await chatshim.post(CHATS, OTHER)).status == 200
    await until(lambda: not server.open_generations)
    await settled(chatshim)
    assert len(slices(server)) == 1


async def test_the_conversations_own_next_turn_waits_for_its_slot(proxy, server):
    chatshim, gate = await proxy(server, prewarm=True), Gate()
    server.default = lambda generation: [gate] if generation.request.is_prewarming else ["Hi"]
    await answered(chatshim, server)
    await until(lambda: slices(server))
    reply = asyncio.create_task(chatshim.post(CHATS, chat(*next_turn())))
    assert not (await asyncio.wait([reply], timeout=0.3))[0]
    gate.open()
    assert (await reply).status == 200
    assert len(slices(server)) == 1


@pytest.mark.llama
async def test_on_llama_cpp_the_next_turn_is_cached_and_so_is_another_conversation(proxy):
    async def ask(body):
        reply = (await chatshim.post(CHATS, body | {"temperature": 0})).json
        await settled(chatshim)
        usage = reply["usage"]
        read = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        return reply["choices"][0]["message"]["content"], read

    with llama_server(template=TEMPLATE, context=1024, flags=["--cache-ram", 0]) as server:
        chatshim = await proxy(server, json={"describe": False})
        other = {"model": "m", "messages": [{"role": "user", "content": "word " * 40}], "max_tokens": 1}
        await ask(other)
        answer, _ = await ask(chat(*HISTORY, tool_choice="none", guided_choice=["Done."]))
        assert (await ask(chat(*next_turn(answer), tool_choice="none", max_tokens=1)))[1] < 12
        assert (await ask(other))[1] == 1
