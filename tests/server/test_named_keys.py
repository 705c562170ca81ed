"""A table of routes against kinds of key: no spelling of a route or a model gets round a key's limits."""

import asyncio
import json

import pytest
import pytest_asyncio

from chatshim.server.relay.usage import UsageScanner
from tests.server.wire import CHAT, CHATS, bearer, head, posted, sent, total, until
from tests.servers.fake_llama import FakeLlama
from tests.servers.proxy import chatshim_in_process
from tests.servers.script import Answer, Gate
from tests.servers.tgi import Tgi

pytestmark = pytest.mark.asyncio(loop_scope="module")

KEYS = [
    "plain-secret",
    {"name": "bot", "key": "bot-secret", "models": ["m"]},
    {"name": "user", "key": "user-secret"},
    {"name": "ops", "key": "ops-secret", "admin": True},
    {"name": "single", "key": "single-secret", "in_flight": 1},
]
EMBEDDED = {"data": [{"embedding": [0.5] * 20_000}], "usage": {"prompt_tokens": 7, "total_tokens": 7}}
INFERENCE = {
    CHATS: CHAT,
    "/chat/completions": CHAT,
    "/V1//Chat/%63ompletions/": CHAT,
    "/chatshim/explain": CHAT,
    "/v1/completions": {"prompt": "a"},
    "/completion": {"prompt": "a"},
    "/v1/responses": {"input": "a"},
    "/v1/responses/input_tokens": {"input": "a"},
    "/v1/messages": CHAT,
    "/v1/messages/count_tokens": CHAT,
    "/infill": {"input_prefix": "a", "input_suffix": "b"},
    "/v1/embeddings": {"input": "a"},
    "/v1/rerank": {"query": "a", "documents": ["b"]},
    "/tokenize": {"content": "a"},
    "/detokenize": {"tokens": [1]},
}
ADMINISTRATION = [
    *("GET /chatshim/status", "GET /chatshim/metrics", "GET /Chatshim//Metrics/", "GET /slots", "GET /props"),
    *("GET /metrics", "GET /api/tags", "GET /tokenize", "DELETE /models", "POST /models", "POST /props"),
    *("POST /models/unload", "POST /Models/%75nload", "POST /slots/0?action=erase", "POST /lora-adapters"),
    *("POST /slots/tokenize", "POST /;slots/tokenize", "POST /tokenize/;slots", "POST /sleep?/tokenize"),
    *("POST /v1/load_lora_adapter", "POST /invocations", "POST /api/generate", "POST /index.html"),
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def team():
    """The proxy, the server of the model `m`, and that of `private`, which is the first model."""
    with FakeLlama() as shared, FakeLlama() as private:
        for server in (shared, private):
            server.routes |= dict.fromkeys(("/v1/embeddings", "/v1/rerank", "/infill"), Answer(body=EMBEDDED))
        models = {"private": {"upstream": private.url, "aliases": ["gpt-*"]}, "m": {"upstream": shared.url}}
        config = {"api_keys": KEYS, "models": models, "limits": {"health_seconds": 3600}}
        async with chatshim_in_process(config) as client:
            await client.gateway.probed()
            yield client, shared, private


async def ask(client, who, line, body=None):
    method, path = line.split()
    key = f"Authorization: Bearer {who}-secret"
    return await sent(
        client, posted(path, body or {}, key) if method == "POST" else head(path, key, method=method)
    )


@pytest.mark.parametrize("path", INFERENCE)
async def test_every_key_may_generate_embed_rerank_and_tokenize(team, path):
    for who, expected in {"plain": 200, "bot": 200, "user": 200, "ops": 200, "nobody": 401}.items():
        status, _ = await ask(team[0], who, f"POST {path}", INFERENCE[path] | {"model": "m"})
        assert (who, status) == (who, expected)


@pytest.mark.parametrize("line", ADMINISTRATION)
async def test_other_routes_need_an_admin(team, line):
    client, shared, private = team
    before = len(shared.requests + private.requests)
    assert [(await ask(client, who, line))[0] for who in ("bot", "user", "nobody")] == [403, 403, 401]
    assert len(shared.requests + private.requests) == before
    for who in ("plain", "ops"):
        assert (await ask(client, who, line))[0] not in (401, 403)


@pytest.mark.parametrize("path", INFERENCE)
async def test_no_spelling_of_a_model_reaches_one_that_the_key_lacks(team, path):
    client, _, private = team
    body = {name: value for name, value in INFERENCE[path].items() if name != "model"}
    private.requests.clear()
    for name in ("private", "gpt-4", "PRIVATE", " private", private.model, "*"):
        status, reply = await ask(client, "bot", f"POST {path}", body | {"model": name})
        assert (status, json.loads(reply)["error"]["message"].endswith("here are: m.")) == (404, True)
    for query, fields in (("", {}), ("?model=private", {}), ("", {"model": "m", "Model": "private"})):
        assert (await ask(client, "bot", f"POST {path}{query}", body | fields))[0] in (200, 404)
    assert not private.requests
    assert (await ask(client, "user", f"POST {path}", body | {"model": "gpt-4"}))[0] == 200
    assert private.requests


@pytest.mark.parametrize("path", [CHATS, "/completion", "/infill"])
async def test_a_key_with_only_some_models_cannot_choose_an_adapter(team, path):
    body = INFERENCE[path] | {"lora": [{"id": 0, "scale": 1}]}
    assert [(await ask(team[0], who, f"POST {path}", body))[0] for who in ("bot", "user")] == [403, 200]


async def test_a_key_with_only_some_models_cannot_name_an_adapter_as_its_model():
    with Tgi() as server:
        async with chatshim_in_process(
            {"api_keys": KEYS, "models": {"m": {"upstream": server.url}}}
        ) as client:
            for key, adapter in (("bot-secret", None), ("user-secret", "private-lora")):
                await client.post(CHATS, CHAT | {"model": "private-lora"}, bearer(key))
                assert server.generations[-1].request.body["parameters"].get("adapter_id") == adapter


@pytest.mark.parametrize("path", ["/v1/models", "/models"])
async def test_a_key_sees_only_its_models(team, path):
    for who, names in {"bot": ["m"], "user": ["private", "m"]}.items():
        assert [one["id"] for one in json.loads((await ask(team[0], who, f"GET {path}"))[1])["data"]] == names
    assert [(await ask(team[0], "bot", f"GET /v1/models/{name}"))[0] for name in ("m", "private")] == [
        200,
        404,
    ]


async def test_a_key_loses_nothing_that_needs_no_key(team):
    assert [(await ask(team[0], "bot", f"GET {path}"))[0] for path in ("/health", "/chatshim/ready")] == [
        200
    ] * 2


async def test_a_keys_in_flight_holds_for_it_alone(team):
    client, shared, _ = team
    shared.script(gate := Gate(), "Late.")
    held = asyncio.create_task(client.post(CHATS, CHAT, bearer("single-secret")))
    await until(lambda: shared.open_generations)
    assert [(await ask(client, who, f"POST {CHATS}", CHAT))[0] for who in ("single", "user")] == [429, 200]
    gate.open()
    assert (await held).status == (await ask(client, "single", f"POST {CHATS}", CHAT))[0] == 200


async def test_the_log_and_the_metrics_have_the_name_and_count_embeddings(team, monkeypatch):
    async def counts():
        text = (await client.get("/chatshim/metrics", bearer("ops-secret"))).text
        assert "secret" not in text
        tokens = total(text, "chatshim_tokens_total", key="bot", model="m", kind="prompt")
        return total(text, "chatshim_requests_total", key="bot"), tokens

    client, lines = team[0], []
    monkeypatch.setattr("chatshim.server.monitoring.access_log.LOG_WRITER.write", lines.extend)
    requests, tokens = await counts()
    await client.post("/v1/embeddings", {"input": "a"}, bearer("bot-secret"))
    assert await counts() == (requests + 1, tokens + 7)
    client.gateway.access_log.flush()
    assert "key=bot model=m prompt_tokens=7" in lines[-1] and "secret" not in "".join(lines)


async def test_usage_is_found_wherever_a_reply_is_cut():
    reply = json.dumps({"text": '"usage":{"total_tokens":1}', "usage": {"total_tokens": 123}}).encode()
    for cut in range(len(reply)):
        scanner = UsageScanner()
        scanner.feed(reply[:cut])
        scanner.feed(reply[cut:])
        assert scanner.usage.prompt == 123
