"""Real Ollama and real llama-cpp-python, beyond the conformance table."""

import asyncio
import json
import re

import pytest

from tests.cli.command import chatshim
from tests.cli.test_check import table
from tests.servers.families import FAMILIES
from tests.servers.gguf_file import gguf_file
from tests.servers.llama_cpp_python import llama_cpp_python_server
from tests.servers.ollama import ollama_server
from tests.servers.proxy import Client
from tests.servers.puppet import write_puppet

CHATS, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HI = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
DEADLY = {
    "type": "object",
    "properties": {
        "year": {"type": "string", "pattern": r"^\d{4}$"},
        "note": {"type": "string", "enum": ["old", "new"], "maxLength": 3000},
    },
    "required": ["year", "note"],
}
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": DEADLY}}
both = pytest.mark.parametrize("real_server", ["ollama", "llama_cpp_python"], indirect=True)
routes = pytest.mark.parametrize("chats_as", ["auto", "chat"])


def as_json(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}}


async def answer(client, **fields):
    reply = await client.post(CHATS, HI | fields)
    assert reply.status == 200, reply.text
    return reply.json["choices"][0]["message"]


@both
def test_check_shows_the_before_and_after(real_server):
    name = "smol" if real_server.kind == "ollama" else str(gguf_file())
    ran = chatshim("check", real_server.url, "--model", name)
    assert (ran.code, ran.err) == (0, ""), ran.out
    rows = table(ran.out)
    assert [ours[0] for _, ours in rows.values()] == ["✓"] * 6
    for label in ("Empty prompt", "Control token in a message", "JSON schema in a completion"):
        assert rows[label][0].startswith("✗")


@both
@routes
async def test_a_schema_that_would_kill_the_server_is_met(real_server, proxy, chats_as):
    client = await proxy(real_server, chats_as=chats_as)
    document = (await answer(client, **as_json(DEADLY), max_tokens=60))["content"]
    forced = {"tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False}
    [call] = (await answer(client, **forced, max_tokens=80))["tool_calls"]
    assert call["function"]["name"] == "look_up"
    for text in (document, call["function"]["arguments"]):
        assert re.fullmatch("[0-9]{4}", json.loads(text)["year"])


@both
async def test_the_chat_route_cuts_nothing_in_silence(real_server, proxy):
    client = await proxy(real_server, chats_as="chat")
    old = [{"role": "user", "content": "word " * 2000}, {"role": "assistant", "content": "Yes."}]
    reply = await client.post(CHATS, {"messages": [*old, *HI["messages"]], "stream": True})
    assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")
    usage = (await client.post(CHATS, HI | {"max_tokens": 2})).json["usage"]
    assert (usage["prompt_tokens"] > 5, usage["completion_tokens"]) == (True, 2)


async def test_no_request_ends_anothers_stream(llama_cpp_python, proxy):
    # Each has connections and a queue of its own, as two workers do.
    workers = [await proxy(llama_cpp_python, config={"limits": {"health_seconds": 0.05}}) for _ in range(2)]
    await asyncio.gather(*(worker.gateway.probed() for worker in workers))
    body = {"prompt": "1, 2, 3, 4,", "max_tokens": 12, "temperature": 0}
    streams = [worker.post(COMPLETIONS, body | {"stream": True}) for worker in workers * 2]
    relayed = [workers[0].post("/extras/tokenize", {"input": "a"}) for _ in range(3)]
    replies = await asyncio.gather(*streams, *relayed)
    assert {reply.status for reply in replies} == {200}
    for reply in replies[: len(streams)]:
        assert "".join(event["choices"][0]["text"] for event in reply.events) == " 5, 6, 7, 8,"


async def test_an_id_out_of_range_does_not_reach_llama_cpp_python(llama_cpp_python, proxy):
    client = await proxy(llama_cpp_python)
    assert (await client.post(COMPLETIONS, {"prompt": [10**6]})).status == 400
    assert (await client.post("/extras/detokenize", {"tokens": [10**6]})).status == 400
    assert (await client.post("/extras/detokenize", {"tokens": [7042]})).json == {"text": " Paris"}


@pytest.mark.llama_cpp_python
async def test_without_the_file_the_template_comes_from_the_config(proxy):
    with llama_cpp_python_server(flags=["--model_alias", "far"]) as server:
        for template, path in [("auto", CHATS), ("chatml", COMPLETIONS)]:
            client = await proxy(server, template=template)
            assert (await answer(client, max_tokens=2))["content"]
            assert (await client.post("/chatshim/explain", HI)).json["upstream"]["path"] == path


def puppet(folder, name, **script):
    path = folder / f"{name}.gguf"
    write_puppet(path, FAMILIES[name], [FAMILIES[name].script(**script)])
    return path


@pytest.mark.llama_cpp_python
async def test_a_hidden_marker_sends_only_the_chats_that_need_it_to_the_chat_route(proxy, tmp_path):
    with llama_cpp_python_server(puppet(tmp_path, "mistral", text=["High", " tide"])) as server:
        client = await proxy(server)
        plain, with_tools = [
            (await client.post("/chatshim/explain", HI | more)).json for more in ({}, {"tools": [TOOL]})
        ]
        assert (plain["upstream"]["path"], with_tools["upstream"]["path"]) == (COMPLETIONS, CHATS)
        assert "hides [ARGS], [CALL_ID], [TOOL_CALLS]" in with_tools["changes"][0]["detail"]
        reply = (await client.post(CHATS, HI)).json
        assert reply["choices"][0]["message"]["content"] == "High tide"
        assert reply["usage"]["prompt_tokens"] == plain["token_count"]  # So the BOS is not doubled.


@pytest.mark.ollama
async def test_several_models_on_ollama(proxy, tmp_path):
    models = {
        "me/thinker": f"FROM {puppet(tmp_path, 'qwen', reasoning=['Hm'], text=['High', ' tide'])}",
        "pirate": f"FROM {gguf_file()}\nSYSTEM You are a pirate.",
    }
    with ollama_server(models) as server:
        client = await proxy(config={"models": {"*": {"upstream": server.url}}})
        await client.gateway.probed()
        assert len((await client.get("/v1/models")).json["data"]) == 2
        async with Client(server.url) as alone:
            assert (await alone.get("/api/ps")).json["models"] == []

        message = await answer(client, model="me/thinker")
        assert (message["reasoning_content"], message["content"]) == ("Hm", "High tide")
        message = await answer(client, model="me/thinker", **as_json({"const": 7}), max_tokens=40)
        assert (message["reasoning_content"], json.loads(message["content"])) == ("Hm", 7)
        prompt = (await client.post("/chatshim/explain", HI | {"model": "pirate"})).json["prompt"]
        assert prompt.startswith("<|im_start|>system\nYou are a pirate.<|im_end|>")
        assert (await client.request("DELETE", "/api/delete", json={"model": "pirate"})).status == 403
