"""The connections to a server, over several requests."""

import socket

import pytest

from tests.server.wire import CHAT, CHATS
from tests.servers.script import RESET, Answer


async def test_aiohttp_cookie_jar(fake, proxy):
    upstream = fake("vllm")
    client = await proxy(f"http://localhost:{upstream.port}")  # A jar ignores numeric hosts.
    await client.gateway.probed()
    upstream.script(Answer(400, {}, {"Set-Cookie": "tenant=1"}))
    for _ in range(2):
        await client.post(CHATS, CHAT)
    assert [generation.request.headers.get("Cookie") for generation in upstream.generations[-2:]] == [
        None,
        None,
    ]


async def test_aiohttp_stale_keep_alive(fake, proxy):
    """A server that closes an idle connection just as a request arrives on it resets that request."""
    upstream = fake("vllm")
    client = await proxy(upstream)
    await client.post(CHATS, CHAT)
    upstream.script(RESET)
    upstream.headers_wait = True
    assert (await client.post(CHATS, CHAT)).status == 200


async def test_an_upstreams_path_prefix_is_kept_and_taken_out_of_redirects(fake, proxy):
    upstream = fake("vllm")
    upstream.routes["/old"] = Answer(302, b"", {"Location": "/team/new"})
    upstream.routes = {"/team" + path: route for path, route in upstream.routes.items()}
    client = await proxy(upstream.url + "/team/v1")
    assert (await client.post(CHATS, CHAT)).status == 200
    assert (await client.request("GET", "/old", allow_redirects=False)).headers["Location"] == "/new"


@pytest.mark.parametrize("path", [CHATS, "/tokenize"])
async def test_a_server_that_accepts_no_connection_is_given_up_on(proxy, path):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        url = f"http://127.0.0.1:{full.getsockname()[1]}"
        client = await proxy(url, config={"limits": {"connect_seconds": 0.1}})
        reply = await client.post(path, CHAT)
    assert (reply.status, "timed out" in reply.text) == (503, True)
