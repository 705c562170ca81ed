import asyncio

import pytest

from tests.servers.llama_swap import LlamaSwap
from tests.servers.proxy import config_for

CHAT = {"messages": [{"role": "user", "content": "Hi"}]}
QUICK = {"limits": {"health_seconds": 0.01}}
pytestmark = pytest.mark.integration


@pytest.fixture
def swap(fake):
    with LlamaSwap({"a": fake("llama"), "org/b": fake("vllm")}, {"far": fake("vllm", model="far")}) as server:
        yield server


async def chat(client, name):
    reply = await client.post("/v1/chat/completions", CHAT | {"model": name})
    assert (reply.status, reply.json.get("model")) == (200, name), reply.text


async def some_checks(swap):
    wanted = len(swap.requests_to("/running")) + 6
    async with asyncio.timeout(60):
        while len(swap.requests_to("/running")) < wanted:
            await asyncio.sleep(0.05)


async def test_a_bare_url_serves_each_model_through_its_own_adapter(swap, proxy):
    client = await proxy(config={"models": {"*": config_for(swap)["models"]["m"]}})
    assert [entry["id"] for entry in (await client.get("/v1/models")).json["data"]] == ["a", "org/b", "far"]
    for name in ("a", "org/b", "far"):
        await chat(client, name)
    assert swap.requests_to("/upstream/a/completion") and swap.requests_to("/upstream/org/b/v1/completions")
    assert [request.body["model"] for request in swap.requests_to("/v1/chat/completions")] == ["far"]
    assert (await client.post("/v1/chat/completions", CHAT | {"model": "c"})).status == 404


async def test_only_requests_load_models(swap, proxy):
    client = await proxy(config={"models": {name: {"upstream": swap.url} for name in swap.servers}, **QUICK})
    await some_checks(swap)
    assert swap.loads == []
    for name in ("a", "org/b", "a"):
        await chat(client, name)
        await some_checks(swap)
    assert swap.loads == ["a", "org/b", "a"]
    assert len(swap.requests_to("/upstream/a/props")) == 1


async def test_the_relay_keeps_llama_swaps_names_and_reaches_no_other_model(swap, proxy):
    client = await proxy(swap, upstream_model="a")
    await chat(client, "m")
    await client.post("/v1/embeddings", {"model": "m", "input": "Hi"})
    assert swap.requests_to("/v1/embeddings")[0].body["model"] == "a"
    assert (await client.get("/upstream/org/b/health")).status == 403
    assert (await client.post("/completion", {"prompt": "Hi"})).status == 200
    assert swap.loads == ["a"]


async def test_a_page_that_needs_no_key_loads_no_model(swap, proxy):
    client = await proxy(swap, upstream_model="a", config={"api_keys": ["secret"]})
    assert (await client.get("/health")).status == 200
    assert ((await client.get("/upstream/org/b/index.html")).status, swap.loads) == (403, [])
