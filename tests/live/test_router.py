"""One real server with several models: llama.cpp's router, and vLLM's LoRA adapters."""

import json

import numpy
import pytest
from safetensors.numpy import save_file

from chatshim.config import ANY_MODEL
from tests.server.smuggling import smuggled
from tests.server.wire import CHAT, CHATS, bearer, head, sent
from tests.servers.llama import BUILDS, llama_server
from tests.servers.model import MODEL, read_json
from tests.servers.proxy import Client
from tests.servers.vllm import vllm_server

SHORT = CHAT | {"max_tokens": 3, "temperature": 0}


def bare(server, **keys):
    return {"models": {ANY_MODEL: {"upstream": server.url, **keys}}, "limits": {"health_seconds": 0.2}}


async def loaded(router, key=None):
    async with Client(router.url) as direct:
        cards = (await direct.get("/v1/models", key)).json["data"]
    return [card["id"] for card in cards if card["status"]["value"] != "unloaded"]


@pytest.mark.llama
async def test_only_a_request_loads_a_routers_model(proxy):
    with llama_server(router=["a", "b"], flags=["--models-max", 1]) as router:
        client = await proxy(config=bare(router))
        named = await proxy(router, upstream_model="b")
        for each in (client, named):
            await each.gateway.probed()
            for path in ("/chatshim/ready", "/chatshim/status", "/v1/models", "/v1/models/b"):
                assert (await each.get(path)).status == 200
        assert [card["id"] for card in (await client.get("/v1/models")).json["data"]] == ["a", "b"]
        assert (await client.post(CHATS, SHORT | {"model": "c"})).status == 404
        assert await loaded(router) == []

        for name in "bab":  # Each takes the other's place, and health checks bring neither back.
            reply = await client.post(CHATS, SHORT | {"model": name})
            assert (reply.status, reply.json["model"], await loaded(router)) == (200, name, [name])
        explained = (await named.post("/chatshim/explain", SHORT)).json
        assert (explained["upstream"]["path"], explained["upstream"]["body"]["model"]) == ("/completion", "b")
        assert (await named.post("/completion", {"prompt": "", "n_predict": 1})).json["tokens_evaluated"] == 1
        assert (await named.post("/tokenize", {"model": "m", "content": "a"})).json["tokens"]
        assert (await named.get("/props?model=m")).json["model_alias"] == "b"
        assert await loaded(router) == ["b"]


@pytest.mark.llama
async def test_a_router_that_may_not_load_by_itself_is_not_made_to(proxy):
    with llama_server(router=["a", "b"], flags=["--no-models-autoload"]) as router:
        reply = await (await proxy(config=bare(router))).post(CHATS, SHORT | {"model": "b"})
        assert (reply.status, "not loaded" in reply.text, await loaded(router)) == (503, True, [])


@pytest.mark.llama
@pytest.mark.parametrize("build", BUILDS)
async def test_a_routers_unlisted_model_can_be_neither_reached_nor_seen(proxy, build):
    with llama_server(build, router=["public", "private"], api_key="lock") as router:
        config = {"api_keys": ["own"]}
        client = await proxy(router, upstream_model="public", upstream_api_key="lock", config=config)
        for path, content_type, data in smuggled(content="a", input="a"):
            method = "POST" if data else "GET"
            for route in ("/tokenize", "/v1/embeddings") if data else ("/props",):
                lines = [
                    "Authorization: Bearer own",
                    f"Content-Type: {content_type}",
                    f"Content-Length: {len(data)}",
                ]
                await sent(client, head(route + path, *lines, "Connection: close", method=method) + data)
        reply = await client.get("/models", bearer("own"))
        assert [(card["id"], card["status"]["value"]) for card in reply.json["data"]] == [("m", "loaded")]
        assert "private" not in reply.text
        assert await loaded(router, bearer("lock")) == ["public"]

        async with Client(router.url) as direct:  # The server alone does read such a body.
            await direct.post("/tokenize", b'{"model":"private","content":"a"}\0', bearer("lock"))
        assert "private" in await loaded(router, bearer("lock"))


def write_adapter(folder):
    """Random weights, strong enough to change every reply."""
    size, draw = read_json("config.json")["hidden_size"], numpy.random.default_rng(0)
    weights = {
        f"base_model.model.model.layers.{layer}.self_attn.o_proj.lora_{half}.weight": draw.normal(size=shape)
        for layer in range(4)
        for half, shape in [("A", (8, size)), ("B", (size, 8))]
    }
    save_file(
        {name: each.astype("float32") for name, each in weights.items()}, folder / "adapter_model.safetensors"
    )
    settings = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))


@pytest.mark.vllm
async def test_a_locked_vllm_serves_its_lora_adapter_by_name(proxy, tmp_path):
    """One test for both, since the server takes a minute to start."""
    write_adapter(tmp_path)
    with vllm_server(
        api_key="lock", flags=["--enable-lora", "--lora-modules", f"noisy={tmp_path}"]
    ) as server:
        client, key = await proxy(config=bare(server, upstream_api_key="lock")), bearer("lock")
        assert [card["id"] for card in (await client.get("/v1/models", key)).json["data"]] == [MODEL, "noisy"]

        async def text(through, name):
            reply = await through.post(CHATS, SHORT | {"model": name}, key)
            assert reply.status == 200, reply.text
            return reply.json["choices"][0]["message"]["content"]

        async with Client(server.url) as direct:
            plain, noisy = await text(direct, MODEL), await text(direct, "noisy")
        assert await text(client, MODEL) == plain != noisy == await text(client, "noisy")
        assert await text(await proxy(server, upstream_api_key="lock"), "m") == plain

        for path in (CHATS, "/tokenize", "/invocations"):
            assert (await client.post(path, SHORT | {"model": "noisy"})).status == 401
        assert "upstream_api_key" in (await (await proxy(server)).post(CHATS, SHORT, key)).text
