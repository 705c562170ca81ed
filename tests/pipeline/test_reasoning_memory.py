"""A call that comes back unchanged is shown to the model as it wrote it, with its reasoning."""

import json

import pytest

from tests.pipeline.agent import (
    ASK,
    CHATS,
    FUNCTION,
    REASONING,
    TEMPLATE,
    THINK,
    call_and_result,
    chat,
    written_call,
)
from tests.servers.script import Delta
from tests.servers.valkey import connect, valkey_server

ARGUMENTS = {"path": "a.py", "size": 1.0}
TEXT = json.dumps(ARGUMENTS)
WRITTEN = THINK + written_call(ARGUMENTS)


@pytest.fixture
def server(fake):
    return fake("llama", template=TEMPLATE)


async def first_step(chatshim, server, written=WRITTEN, headers=None, **fields):
    """Returns the id of the call that the model makes."""
    server.script(written)
    reply = await chatshim.post(CHATS, chat(ASK, **fields), headers)
    if not fields.get("stream"):
        return reply.json["choices"][0]["message"]["tool_calls"][0]["id"]
    deltas = (event["choices"][0]["delta"] for event in reply.events)
    return next(delta["tool_calls"][0]["id"] for delta in deltas if "tool_calls" in delta)


async def next_prompt(chatshim, server, call_id, arguments=TEXT, headers=None, **fields):
    reply = await chatshim.post(CHATS, chat(ASK, *call_and_result(call_id, arguments, **fields)), headers)
    assert reply.status == 200, reply.text
    return server.generations[-1].prompt


@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"include_reasoning": False}, {"n": 2}], ids=str)
async def test_the_next_prompt_extends_what_was_generated(proxy, server, fields):
    chatshim = await proxy(server)
    server.default = [WRITTEN]
    call_id = await first_step(chatshim, server, **fields)
    assert (await next_prompt(chatshim, server, call_id)).startswith(server.generations[0].prompt + WRITTEN)


@pytest.mark.parametrize("written", [WRITTEN, written_call(ARGUMENTS)], ids=["reasoning", "no reasoning"])
async def test_arguments_that_the_client_rewrote_are_restored(proxy, server, written):
    chatshim = await proxy(server)
    call_id = await first_step(chatshim, server, written)
    assert written in await next_prompt(chatshim, server, call_id, '{"size":1,"path":"a.py"}')


async def test_explain_shows_it(proxy, server):
    chatshim = await proxy(server)
    body = chat(ASK, *call_and_result(await first_step(chatshim, server), TEXT))
    explained = (await chatshim.post("/chatshim/explain", body)).json
    assert WRITTEN in explained["prompt"]
    assert "remember-reasoning" in [change["rule"] for change in explained["changes"]]
    assert "remember-reasoning" in (await chatshim.post(CHATS, body)).headers["x-chatshim-changes"]


@pytest.mark.parametrize(
    "arguments", ['{"path": "b.py", "size": 1.0}', '{"path": "a.py", "size": true}', "{"]
)
async def test_a_changed_call_gets_nothing(proxy, server, arguments):
    chatshim = await proxy(server)
    assert REASONING not in await next_prompt(chatshim, server, await first_step(chatshim, server), arguments)


async def test_the_clients_own_reasoning_stands(proxy, server):
    chatshim = await proxy(server)
    call_id = await first_step(chatshim, server)
    assert REASONING not in await next_prompt(chatshim, server, call_id, reasoning_content="Mine.")
    assert (await next_prompt(chatshim, server, call_id, content=THINK)).count(REASONING) == 1


async def test_only_the_same_key_finds_it(proxy, server):
    chatshim = await proxy(server, config={"api_keys": ["first-key", "second-key"]})
    first, second = ({"Authorization": f"Bearer {name}-key"} for name in ("first", "second"))
    call_id = await first_step(chatshim, server, headers=first)
    assert REASONING not in await next_prompt(chatshim, server, call_id, headers=second)
    assert REASONING in await next_prompt(chatshim, server, call_id, headers=first)


async def test_it_can_be_turned_off(proxy, server):
    chatshim = await proxy(server, remember_reasoning=False)
    assert REASONING not in await next_prompt(chatshim, server, await first_step(chatshim, server))


async def test_an_id_from_the_servers_chat_route_finds_nothing(proxy, server):
    chatshim = await proxy(server, chats_as="chat")
    turns = call_and_result("functions.write:0", TEXT)
    calls = [{"index": 0} | turns[0]["tool_calls"][0]]
    server.script(Delta({"reasoning_content": REASONING}), Delta({"tool_calls": calls}))
    assert REASONING in (await chatshim.post(CHATS, chat(ASK))).text
    assert REASONING not in await next_prompt(chatshim, server, "functions.write:0")


@pytest.mark.parametrize("store", [True, False])
async def test_responses_keep_it_only_if_they_may_be_stored(proxy, server, store):
    chatshim = await proxy(server)
    body = {"model": "m", "tools": [{"type": "function", **FUNCTION}], "store": store}
    server.script(WRITTEN)
    call = (await chatshim.post("/v1/responses", body | {"input": [ASK]})).json["output"][-1]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Written."}
    await chatshim.post("/v1/responses", body | {"input": [ASK, call, result]})
    assert (REASONING in server.generations[1].prompt) == store


async def test_it_is_left_out_where_it_would_overflow_the_context(proxy, fake):
    server = fake("llama", template=TEMPLATE, context=600)
    chatshim = await proxy(server)
    call_id = await first_step(chatshim, server, WRITTEN.replace(REASONING, "think " * 300))
    reply = await chatshim.post(CHATS, chat(ASK, *call_and_result(call_id, TEXT, content="word " * 300)))
    assert reply.status == 200
    assert "remember-reasoning" not in reply.headers["x-chatshim-changes"]


async def test_the_least_recently_used_makes_room(proxy, server):
    chatshim = await proxy(server, config={"limits": {"reasoning_bytes": 8000}})
    used, unused = [await first_step(chatshim, server) for _ in range(2)]
    for _ in range(12):
        await first_step(chatshim, server)
        assert REASONING in await next_prompt(chatshim, server, used)
    assert REASONING not in await next_prompt(chatshim, server, unused)


async def test_a_store_on_disk_gets_none_of_it(proxy, server, tmp_path):
    config = {"store": str(tmp_path)}
    chatshim, other = await proxy(server, config=config), await proxy(server, config=config)
    call_id = await first_step(chatshim, server)
    assert REASONING not in await next_prompt(other, server, call_id)
    assert not any(REASONING.encode() in path.read_bytes() for path in tmp_path.iterdir())


async def test_instances_share_it_through_redis_and_outlive_that(proxy, server, monkeypatch):
    monkeypatch.setattr("chatshim.store.reasoning.REDIS_SECONDS", 30)
    with valkey_server() as valkey, connect(valkey) as client:
        one, other = [await proxy(server, config={"store": valkey.url}) for _ in range(2)]
        assert REASONING in await next_prompt(other, server, await first_step(one, server))
        assert all(":reasoning:" in key for key in client.scan_iter())
    call_id = await first_step(one, server)
    assert REASONING in await next_prompt(one, server, call_id)
    assert REASONING not in await next_prompt(other, server, call_id)


async def test_every_worker_has_it(proxy_process, server):
    chatshim = await proxy_process(server, flags=["--workers", 2])
    call_id = await first_step(chatshim, server)
    await chatshim.get("/chatshim/metrics")  # Its round through the supervisor follows the entry.
    for _ in range(12):
        assert REASONING in await next_prompt(chatshim, server, call_id)


async def test_anthropics_messages_get_it_and_count_it(proxy, server):
    chatshim = await proxy(server)
    body = {"model": "m", "tools": [{"name": "write", "input_schema": FUNCTION["parameters"]}]}
    server.script(WRITTEN)
    reply = await chatshim.post("/v1/messages", body | {"messages": [ASK], "max_tokens": 500})
    call = reply.json["content"][-1]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Written."}
    body["messages"] = [ASK, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    await chatshim.post("/v1/messages", body | {"max_tokens": 500})
    assert WRITTEN in server.generations[1].prompt
    counted = await chatshim.post("/v1/messages/count_tokens", body)
    assert counted.json["input_tokens"] == len(server.prompt_ids())
