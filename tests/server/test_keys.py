"""Putting chatshim in front of a locked server never unlocks it."""

import pytest

from tests.server.wire import CHAT, CHATS, bearer, head, sent
from tests.servers.script import Answer

OWN, LOCK = "key-of-chatshim", "key-of-the-server"
KEYED = [
    ("POST", CHATS),
    ("POST", "/v1/completions"),
    ("POST", "/completion"),
    ("POST", "/tokenize"),
    ("POST", "/chatshim/explain"),
    ("GET", "/props"),
    ("GET", "/v1/models"),
    ("GET", "/v1/models/m"),
    ("GET", "/chatshim/status"),
    ("GET", "/chatshim/metrics"),
]
OPEN = ["/chatshim/health", "/chatshim/ready", "/chatshim/"]


async def statuses(client, headers):
    bodies = {path: CHAT if "chat" in path else {"prompt": "a"} for method, path in KEYED if method == "POST"}
    replies = [await client.request(how, path, json=bodies.get(path), headers=headers) for how, path in KEYED]
    return {reply.status for reply in replies}


def keys_seen(upstream):
    return {
        request.headers.get(name) for request in upstream.requests for name in ("Authorization", "X-Api-Key")
    }


@pytest.mark.parametrize(
    ("config", "right", "wrong"), [({"api_keys": ["x", OWN]}, OWN, LOCK), ({}, LOCK, OWN)]
)
async def test_a_key_is_needed_and_only_the_servers_own_reaches_it(fake, proxy, config, right, wrong):
    upstream = fake("llama", api_key=LOCK)
    client = await proxy(upstream, upstream_api_key=LOCK, config=config)
    refused = [
        None,
        bearer(""),
        bearer(wrong),
        bearer(right[:-1]),
        bearer(right + "x"),
        {"Authorization": right},
    ]
    for headers in [*refused, {"X-Api-Key": wrong}, bearer("é")]:
        assert await statuses(client, headers) == {401}
    assert not upstream.generations
    for headers in (bearer(right), {"Authorization": f"bearer  {right}"}, {"X-Api-Key": right}):
        assert await statuses(client, headers) == {200}
    assert [(await client.get(path)).status for path in OPEN] == [200] * len(OPEN)
    assert keys_seen(upstream) == {f"Bearer {LOCK}", None}


async def test_chatshims_key_never_reaches_an_open_server(fake, proxy):
    upstream = fake("llama")
    client = await proxy(upstream, config={"api_keys": [OWN]})
    assert await statuses(client, bearer(OWN) | {"X-Api-Key": OWN}) == {200}
    assert keys_seen(upstream) == {None}


async def test_with_no_key_configured_the_clients_is_forwarded_but_no_probe_borrows_it(fake, proxy):
    upstream = fake("llama")
    client = await proxy(upstream)
    for path, body in [(CHATS, CHAT), ("/completion", {"prompt": "a"}), ("/detokenize", {"tokens": [1]})]:
        await client.post(path, body, bearer("mine"))
    keyed = [request.path for request in upstream.requests if "Authorization" in request.headers]
    assert keyed == ["/completion", "/completion", "/detokenize"]


@pytest.mark.parametrize("kind", ["llama", "vllm", "tgi"])
@pytest.mark.parametrize("given", [None, "stale"])
async def test_a_locked_server_without_its_key_is_a_503_that_says_so(fake, proxy, kind, given):
    upstream = fake(kind, api_key=LOCK)
    client = await proxy(upstream, upstream_api_key=given)
    reply = await client.post(CHATS, CHAT, bearer(given or LOCK))
    assert (reply.status, "upstream_api_key" in reply.text, LOCK in reply.text) == (503, True, False)
    assert f"Bearer {LOCK}" not in keys_seen(upstream)


async def test_each_model_has_its_own_lock(fake, proxy):
    locked, other, unlocked = fake("vllm", api_key=LOCK), fake("vllm", api_key="other"), fake("vllm")
    models = {
        "locked": {"upstream": locked.url, "upstream_api_key": LOCK},
        "other": {"upstream": other.url, "upstream_api_key": "other"},
        "open": {"upstream": unlocked.url},
    }
    client = await proxy(config={"models": models})
    table = [
        ("locked", LOCK, 200),
        ("locked", "other", 401),
        ("", "other", 401),
        ("open", "mine", 200),
        ("open", LOCK, 200),
        ("unknown", "mine", 401),
        ("unknown", "other", 404),
    ]
    for model, key, status in table:
        for path in (CHATS, "/tokenize", "/chatshim/explain"):
            assert (await client.post(path, CHAT | {"model": model}, bearer(key))).status == status, model
    assert keys_seen(unlocked) == {None, "Bearer mine"}
    for path in ("/v1/models", "/chatshim/metrics", "/chatshim/status"):
        assert [(await client.get(path, bearer(key))).status for key in ("mine", "other")] == [401, 200]


@pytest.mark.parametrize("kind", ["llama", "vllm", "tgi"])
@pytest.mark.parametrize("lock", [LOCK, None])
async def test_only_the_servers_health_and_web_page_need_no_key(fake, proxy, kind, lock):
    upstream = fake(kind, api_key=lock)
    client = await proxy(upstream, upstream_api_key=lock, config={"api_keys": [OWN]})
    await client.gateway.probed()
    upstream.requests.clear()
    assert (await client.get("/health?model=other", bearer("wrong"))).status == 200
    assert ({*upstream.requests[0].query}, keys_seen(upstream)) == (set(), {None})

    upstream.requests.clear()
    closed = [
        "/metrics",
        "/info",
        "/openapi.json",
        "/slots",
        "/models",
        "/props;.js",
        "/props?.js",
        "/v1/models/a.js",
    ]
    for path in [*closed, "/x/%2e%2e%2fprops.js", "/chatshim/a.js"]:
        assert (await sent(client, head(path, method="GET")))[0] in (400, 401), path
    for path in ("/", "/health", "/invocations"):
        assert (await client.post(path, {"inputs": "a"})).status == 401
    assert not upstream.requests

    upstream.stop()
    for _ in range(2):
        reply = await client.get("/health")
        assert (reply.status, "model m" in reply.text) == (503, False)


async def test_a_locked_server_has_the_last_word_on_which_files_are_public(fake, proxy):
    upstream = fake("llama", api_key=LOCK)
    upstream.routes["/notes.html"] = Answer(200, b"private")
    client = await proxy(upstream, upstream_api_key=LOCK, config={"api_keys": [OWN]})
    assert [(await client.get("/notes.html", key)).status for key in (None, bearer(OWN))] == [401, 200]
