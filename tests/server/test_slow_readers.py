"""A client that stops reading is disconnected, and one that only reads slowly is not."""

import asyncio
import json

import pytest

from tests.server.wire import CHAT, CHATS, STREAM, connection, limits, posted, until
from tests.servers.script import STALL, Answer, Raw

MEGABYTES = 24
"""More than the kernel's buffers hold."""
EVENT = b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "text": "a" * 2**20}]}).encode()
WHOLE = {"choices": [{"index": 0, "text": "a" * MEGABYTES * 2**20, "finish_reason": "stop"}]}


async def is_cut_short(reader):
    received = 0
    try:
        while part := await reader.read(2**20):
            received += len(part)
    except ConnectionResetError:
        pass
    return received < MEGABYTES * 2**20


@pytest.mark.parametrize(
    ("path", "body", "steps"),
    [
        (CHATS, STREAM, [*[Raw(EVENT)] * MEGABYTES, STALL]),
        (CHATS, CHAT, [Answer(body=WHOLE)]),
        ("/relayed", {"model": "m", "prompt": "a"}, [Answer(body=WHOLE)]),
    ],
    ids=["stream", "whole", "relay"],
)
async def test_a_client_that_stops_reading_is_disconnected(fake, proxy, path, body, steps):
    upstream = fake("vllm")
    upstream.routes["/relayed"] = upstream.routes["/v1/completions"]
    client = await proxy(upstream, config=limits(send_seconds=0.2))
    await client.gateway.probed()
    upstream.script(*steps)
    async with connection(client, posted(path, body)) as (reader, _), asyncio.timeout(30):
        assert b" 200 " in await reader.readline()
        await asyncio.sleep(1)
        await until(lambda: client.gateway.catalog.first.replicas[0].in_flight == 0)
        assert await is_cut_short(reader)


async def test_a_slow_reader_gets_all_of_a_reply_that_takes_longer_than_the_limit(fake, proxy):
    upstream = fake("vllm")
    client = await proxy(upstream, config=limits(send_seconds=1))
    await client.gateway.probed()
    upstream.script(Answer(body=WHOLE))
    async with connection(client, posted(CHATS, CHAT)) as (reader, _):
        for _ in range(MEGABYTES):
            await reader.readexactly(2**20)
            await asyncio.sleep(0.08)
