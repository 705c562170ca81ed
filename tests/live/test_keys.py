"""A real server that is locked stays locked, and open to the same web pages."""

import re

import pytest

from tests.server.wire import CHAT, CHATS, bearer
from tests.servers.llama import LATEST, llama_server
from tests.servers.proxy import Client

SHORT = CHAT | {"max_tokens": 1}
REQUESTS = [(CHATS, SHORT), ("/completion", {"prompt": "a", "n_predict": 1}), ("/tokenize", {"content": "a"})]


@pytest.fixture(scope="module")
def locked():
    with llama_server(api_key="lock") as server:
        yield server


@pytest.mark.llama
@pytest.mark.parametrize(
    ("keys", "statuses"),
    [
        ({"upstream_api_key": "lock", "config": {"api_keys": ["own"]}}, {"own": 200, "lock": 401, "": 401}),
        ({"upstream_api_key": "lock"}, {"own": 401, "lock": 200, "": 401}),
        ({}, {"lock": 503, "": 503}),
    ],
    ids=["api_keys", "upstream_api_key", "neither"],
)
async def test_who_gets_through(locked, proxy, keys, statuses):
    client = await proxy(locked, **keys)
    for key, status in statuses.items():
        assert [(await client.post(*request, bearer(key))).status for request in REQUESTS] == [status] * 3


@pytest.mark.llama
async def test_a_web_page_can_read_replies_and_refusals(locked, proxy):
    client = await proxy(locked, upstream_api_key="lock")
    page = {"Origin": "http://page.invalid"}
    replies = [
        await client.request("OPTIONS", CHATS, headers=page | {"Access-Control-Request-Method": "POST"}),
        await client.post(CHATS, SHORT | {"stream": True}, page | bearer("lock")),
        await client.post(CHATS, SHORT, page),
    ]
    assert [reply.status for reply in replies] == [200, 200, 401]
    assert all(reply.headers.getall("Access-Control-Allow-Origin") == [page["Origin"]] for reply in replies)


@pytest.mark.llama
async def test_what_the_locked_server_shows_without_a_key_is_shown(locked, proxy):
    client = await proxy(locked, upstream_api_key="lock", config={"api_keys": ["own"]})
    async with Client(locked.url) as direct:
        page = await direct.get("/")
        files = ["/" + name for name in re.findall(r"\W\./([\w./-]+)", page.text)]
        assert (page.status, bool(files)) == (200, True)
        for path in ["/health", "/v1/health", "/", *files, "/props", "/slots"]:
            alone, through = await direct.get(path), await client.get(path)
            assert through.status == alone.status, path
            assert through.text == alone.text or alone.status == 401


@pytest.mark.llama_latest
async def test_a_server_that_bars_other_pages_still_serves_its_own(proxy):
    with llama_server(LATEST, flags=["--cors-origins", "localhost"]) as server:
        client = await proxy(server)
        pages = [
            ({"Origin": client.url}, 200),
            ({"Origin": "http://page.invalid", "Content-Type": "text/plain"}, 403),
            ({"Origin": "http://rebound.invalid", "Host": "rebound.invalid"}, 403),
        ]
        for headers, status in pages:
            assert [(await client.post(*request, headers)).status for request in REQUESTS] == [status] * 3


async def test_a_page_that_vllm_bars_cannot_generate(vllm, proxy):
    """vLLM allows no origin unless it is told to."""
    client, text = await proxy(vllm), {"Content-Type": "text/plain"}
    async with Client(vllm.url) as direct:
        assert (await direct.post(CHATS, SHORT | {"model": ""}, text)).status == 400
    assert (await client.post(CHATS, SHORT, text | {"Origin": "http://page.invalid"})).status == 403
    assert (await client.post(CHATS, SHORT, text)).status == 200
