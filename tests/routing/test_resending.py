"""How often servers receive a request that fails."""

import pytest
from aiohttp import web

from tests.server.wire import CHAT, CHATS, limits


@pytest.fixture
def failing(fake, proxy):
    """Replicas that drop the connection on `path`, or answer it with `status`."""

    async def start(path, count, status=None):
        upstreams = [fake("vllm") for _ in range(count)]
        client = await proxy(upstreams, config=limits(health_seconds=3600))
        await client.gateway.probed()
        for upstream in upstreams:

            async def handle(request, recorded, usual=upstream.handle):
                if recorded.path != path:
                    return await usual(request, recorded)
                if status is None:
                    request.transport.abort()
                return web.Response(status=status or 200)

            upstream.handle = handle
            upstream.requests.clear()
        return upstreams, client

    return start


@pytest.mark.parametrize(("count", "status"), [(1, None), (3, None), (3, 503)])
@pytest.mark.parametrize(
    ("method", "path", "upstream_path", "deliveries"),
    [
        ("POST", CHATS, "/v1/completions", 2),
        ("POST", "/v1/embeddings", "/v1/embeddings", 2),
        ("GET", "/anything", "/anything", 2),
        ("POST", "/v1/load_lora_adapter", "/v1/load_lora_adapter", 1),
        ("DELETE", "/anything", "/anything", 1),
    ],
)
async def test_deliveries_are_counted_over_all_replicas(
    failing, count, status, method, path, upstream_path, deliveries
):
    upstreams, client = await failing(upstream_path, count, status)
    reply = await client.request(method, path, json=CHAT)
    assert reply.status == (status or 502)
    received = [len(upstream.requests_to(upstream_path)) for upstream in upstreams]
    assert (sum(received), sum(map(bool, received))) == (deliveries, min(count, deliveries))


@pytest.mark.parametrize("path", [CHATS, "/v1/load_lora_adapter"])
async def test_a_request_that_was_never_delivered_goes_round_the_replicas(fake, proxy, path):
    upstreams = [fake("llama") for _ in range(4)]
    client = await proxy(upstreams, config=limits(health_seconds=3600))
    await client.gateway.probed()
    upstreams[-1].routes["/v1/load_lora_adapter"] = lambda _: {}
    for upstream in upstreams[:-1]:
        upstream.stop()
    assert (await client.post(path, CHAT)).status == 200
