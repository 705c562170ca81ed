"""A client that leaves stops the real server's generation."""

import asyncio

import pytest

from tests.server.wire import CHAT, CHATS, connection, posted, total
from tests.servers.proxy import Client

LIMIT = 2000


async def is_at_work(server, direct):
    if server.kind == "vllm":
        return total((await direct.get("/metrics")).text, "vllm:num_requests_running") > 0
    return any(slot["is_processing"] for slot in (await direct.get("/slots")).json)


async def written(server, direct):
    """vLLM counts all its tokens, and llama.cpp those of each slot's last request."""
    if server.kind == "vllm":
        return total((await direct.get("/metrics")).text, "vllm:generation_tokens_total")
    return sum(
        slot["next_token"][0]["n_decoded"]
        for slot in (await direct.get("/slots")).json
        if "next_token" in slot
    )


@pytest.mark.parametrize(
    ("real_server", "path", "stream"),
    [
        *((server, CHATS, stream) for server in ("llama", "vllm") for stream in (True, False)),
        ("llama", "/completion", True),
        ("llama", "/v1/messages", True),
        ("vllm", "/invocations", False),
    ],
    indirect=["real_server"],
)
async def test_cancel_disconnect(real_server, proxy, stack, path, stream):
    client, direct = await proxy(real_server), await stack.enter_async_context(Client(real_server.url))
    await client.gateway.probed()
    body = {"prompt": "Rivers:"} if path == "/completion" else CHAT
    body = body | {"stream": stream, "max_tokens": LIMIT, "ignore_eos": True}

    async def wait_for(state):
        while await is_at_work(real_server, direct) != state:
            await asyncio.sleep(0.05)

    async with asyncio.timeout(300):
        await wait_for(False)
        before = await written(real_server, direct) if real_server.kind == "vllm" else 0
        async with connection(client, posted(path, body)):
            await wait_for(True)
        await wait_for(False)
    assert await written(real_server, direct) - before < LIMIT / 4
