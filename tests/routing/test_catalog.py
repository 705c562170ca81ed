"""Which model a name reaches, and how the models are listed."""

import pytest

from chatshim.config import ANY_MODEL, Config
from tests.server.wire import CHAT, CHATS, limits
from tests.servers.proxy import config_for
from tests.servers.script import Answer, Gate


def with_adapter(upstream):
    """Has a fake vLLM list a LoRA adapter, and take requests for it."""
    listing, read = upstream.models(None), upstream.read
    base = listing["data"][0]
    listing["data"].append(
        base | {"id": "sql", "root": "/loras/sql", "parent": base["id"], "max_model_len": None}
    )
    upstream.routes["/v1/models"] = listing
    upstream.read = lambda request: request.body if request.body.get("model") == "sql" else read(request)


async def reached(client, upstreams, name):
    """The upstream's own name for the model that a chat reaches, which a relayed request must reach too."""
    await client.gateway.probed()
    for upstream in upstreams:
        upstream.generations.clear()
    reply = await client.post(CHATS, CHAT | {"model": name})
    if reply.status != 200:
        return reply.status
    assert reply.json["model"] == name or not name
    (upstream,) = [upstream for upstream in upstreams if upstream.generations]
    await client.post("/detokenize", {"model": name, "tokens": [9]})
    own_name = upstream.generations[-1].request.body["model"]
    assert upstream.requests_to("/detokenize")[-1].body == {"model": name and own_name, "tokens": [9]}
    return own_name


async def test_with_one_model_every_name_reaches_it(fake, proxy):
    upstream = fake("vllm", model="own")
    client = await proxy(upstream)
    assert {await reached(client, [upstream], name) for name in ("m", "gpt-4o", "", "x" * 5000)} == {"own"}
    assert await reached(client, [upstream], 7) == 400


@pytest.mark.parametrize(("last", "otherwise"), [([], 404), (["*"], "A")])
async def test_names_come_before_aliases_then_globs_then_the_star(fake, proxy, last, otherwise):
    upstreams = [fake("vllm", model="A"), fake("vllm", model="B")]
    models = {
        "a": {"upstream": upstreams[0].url, "aliases": [*last, "gpt-4*", "b*"]},
        "b": {"upstream": upstreams[1].url, "aliases": ["gpt-4o-mini", "claude*"]},
    }
    client = await proxy(config={"models": models})
    table = {
        "": "A",
        "b": "B",
        "big": "A",
        "gpt-4o": "A",
        "gpt-4o-mini": "B",
        "claude-3": "B",
        "B": otherwise,
    }
    assert {name: await reached(client, upstreams, name) for name in table} == table

    listed = (await client.get("/v1/models")).json["data"]
    assert [(card["id"], card["max_model_len"]) for card in listed] == [
        (name, 4096) for name in ("a", "b", "gpt-4o-mini")
    ]
    if not last:
        error = (await client.get("/v1/models/c")).json["error"]
        assert (error["code"], "a, b, gpt-4o-mini" in error["message"]) == ("model_not_found", True)


async def test_a_model_that_is_down_harms_no_other(fake, proxy):
    down, up = fake("vllm"), fake("vllm", model="up")
    down.stop()
    client = await proxy(config={"models": {"a": {"upstream": down.url}, "b": {"upstream": up.url}}})
    assert [await reached(client, [up], name) for name in "ab"] == [503, "up"]
    assert [card["id"] for card in (await client.get("/v1/models")).json["data"]] == ["a", "b"]
    assert (await client.get("/chatshim/ready")).status == 200


async def test_a_bare_url_serves_each_lora_adapter_under_its_name(fake, proxy):
    upstream = fake("vllm", model="base")
    with_adapter(upstream)
    client = await proxy(config={"models": {ANY_MODEL: {"upstream": upstream.url}}})
    table = {"base": "base", "sql": "sql", "": "base", "sqk": 404}
    assert {name: await reached(client, [upstream], name) for name in table} == table
    assert [card["id"] for card in (await client.get("/v1/models")).json["data"]] == ["base", "sql"]


@pytest.mark.parametrize(("upstream_model", "wanted"), [(None, "base"), ("sql", "sql"), ("sqk", 503)])
async def test_a_configured_model_is_the_base_unless_it_names_an_adapter(fake, proxy, upstream_model, wanted):
    upstream = fake("vllm", model="base")
    with_adapter(upstream)
    assert await reached(await proxy(upstream, upstream_model=upstream_model), [upstream], "m") == wanted


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (Answer(404), "Is the URL right?"),
        (Answer(200, b"<html>"), "not JSON"),
        ({"data": []}, "lists no model"),
        ({"data": 7}, "expected form"),
        ({"data": None}, "lists no model"),
        ({"data": [{"id": name, "owned_by": "vllm"} for name in "xy"]}, "server's models: x, y"),
    ],
)
async def test_a_failed_probe_is_a_503_that_says_why(fake, proxy, answer, reason):
    upstream = fake("vllm")
    upstream.routes["/v1/models"] = answer
    reply = await (await proxy(upstream)).post(CHATS, CHAT)
    assert (reply.status, reason in reply.json["error"]["message"]) == (503, True)


async def test_a_reload_probes_only_what_changed_and_open_requests_carry_on(fake, proxy):
    upstream, settings = fake("vllm"), limits(health_seconds=3600)
    client = await proxy(upstream, config=settings)
    await client.gateway.probed()
    upstream.script("one", gate := Gate(), " two")
    stream = await client.session.post(client.url + CHATS, json=CHAT | {"stream": True})
    for template, probes in [("auto", 1), ("vicuna", 2)]:
        client.gateway.reload(Config.model_validate(config_for(upstream, template=template, config=settings)))
        assert (await client.post(CHATS, CHAT)).status == 200
        assert len(upstream.requests_to("/tokenizer_info")) == probes
    assert upstream.generations[-1].prompt.endswith("ASSISTANT:")
    gate.open()
    assert " two" in await stream.text()


async def test_a_bare_url_keeps_its_first_model_when_the_server_reorders_its_list(fake, proxy):
    upstream = fake("vllm")
    listing = upstream.routes["/v1/models"] = upstream.models(None)
    listing["data"].append(listing["data"][0] | {"id": "other", "root": "other"})
    client = await proxy(config={"models": {ANY_MODEL: {"upstream": upstream.url}}})
    await client.gateway.probed()
    model = await client.gateway.catalog.find(upstream.model)
    listing["data"].reverse()
    await model.replicas[0]._refresh(load=True, wants_probe=False)
    assert (model.replicas[0].model_entries[0]["id"], model.public_name) == ("other", upstream.model)
