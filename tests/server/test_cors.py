"""A web page can use a model only if that model's own server allows it."""

import pytest

from tests.server.wire import CHAT, CHATS
from tests.servers.script import Answer

ALLOW = "Access-Control-Allow-Origin"
FIRST, SECOND, NEITHER = "http://first.invalid", "http://second.invalid", "http://neither.invalid"
TEXT = {"Content-Type": "text/plain"}


def allow_only(server, origin):
    chat = server.routes[CHATS]

    def route(request):
        if request.method != "OPTIONS":
            return chat(request)
        return Answer(200, b"", {ALLOW: origin}) if request.headers["Origin"] == origin else Answer(400)

    server.routes[CHATS] = route
    return server


@pytest.fixture
async def two(fake, proxy):
    servers = {"a": allow_only(fake("vllm"), FIRST), "b": allow_only(fake("vllm"), SECOND)}
    client = await proxy(config={"models": {name: {"upstream": one.url} for name, one in servers.items()}})
    await client.gateway.probed()
    return servers, client


@pytest.mark.parametrize(("origin", "allowed", "barred"), [(FIRST, "a", "b"), (SECOND, "b", "a")])
async def test_each_model_is_open_to_the_pages_that_its_own_server_allows(two, origin, allowed, barred):
    servers, client = two
    page = {"Origin": origin}
    asked = await client.request("OPTIONS", CHATS, headers=page | {"Access-Control-Request-Method": "POST"})
    assert (asked.status, asked.headers[ALLOW]) == (200, origin)
    for path in (CHATS, "/tokenize", "/chatshim/explain", "/v1/responses"):
        for fields in ({}, {"stream": True}, {"temperature": "hot"}):
            body = ({"input": "a"} if "responses" in path else CHAT) | fields
            reply = await client.post(path, body | {"model": allowed}, page)
            assert reply.headers.getall(ALLOW) == [origin]
            reply = await client.post(path, body | {"model": barred}, page)
            assert (reply.status, reply.headers.get(ALLOW)) == (403, None)
    assert not servers[barred].generations

    listed = await client.get("/v1/models", page)
    assert (listed.headers[ALLOW], [card["id"] for card in listed.json["data"]]) == (origin, [allowed])
    for path in ("/chatshim/status", "/chatshim/metrics", f"/v1/models/{barred}", "/v1/models/unknown"):
        assert ALLOW not in (await client.get(path, page)).headers


async def test_a_barred_page_cannot_generate_but_programs_and_chatshims_own_page_can(two):
    servers, client = two
    chat = CHAT | {"model": "a"}
    for origin in (NEITHER, "null"):
        for kind in ("text/plain", "text/plain; application/json", "application/x-www-form-urlencoded"):
            assert (await client.post(CHATS, chat, {"Origin": origin, "Content-Type": kind})).status == 403
    assert not servers["a"].generations

    for headers in (
        TEXT,
        TEXT | {"Origin": FIRST},
        TEXT | {"Origin": client.url},
        {"Origin": "app://editor"},
    ):
        assert (await client.post(CHATS, chat, headers)).status == 200


async def test_a_page_can_read_that_its_server_is_down(two):
    servers, client = two
    await client.post(CHATS, CHAT | {"model": "b"}, {"Origin": SECOND})
    servers["b"].stop()
    reply = await client.post(CHATS, CHAT | {"model": "b"}, {"Origin": SECOND})
    assert (reply.status, reply.headers[ALLOW]) == (503, SECOND)
