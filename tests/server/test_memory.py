"""The default limits hold in a process whose memory is capped, and requests leave no objects behind."""

import asyncio
import gc
import resource
import sys
import zlib

import aiohttp
import pytest

from tests.server.wire import CHAT, CHATS, STREAM, connection, holdings, peak_memory, posted, until
from tests.servers.script import GARBAGE, STALL, Answer, Error, Raw

MIB = 2**20
GZIP = {"Content-Encoding": "gzip"}


def bomb(start, filler):
    """A gibibyte, from a mebibyte or so."""
    packer = zlib.compressobj(wbits=31)
    opening = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    return opening + (packer.compress(filler * MIB) + packer.flush(zlib.Z_FULL_FLUSH)) * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="caps and reads another process's memory")
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_every_default_limit_refuses_within_a_memory_cap(fake, proxy_process):
    upstream = fake("vllm")
    upstream.routes["/upload"] = Answer()
    client = await proxy_process(upstream)
    pid = client.process.pid
    at_rest = peak_memory(pid)
    resource.prlimit(pid, resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))

    requests = [
        (CHATS, bomb(b"{", b" "), GZIP, 413),
        ("/tokenize", bomb(b"{", b" "), GZIP, 413),
        ("/upload", bomb(b"RIFF", b"\0"), GZIP, 413),
        (CHATS, b'{"x":' + b"[" * MIB, None, 400),
        (CHATS, b'{"x":[' + b"[]," * (10 * MIB) + b"[]]}", None, 400),
        (CHATS, CHAT | {"n": 10**9}, None, 400),
        ("/v1/completions", {"prompt": ["a"] * 200_000}, None, 400),
    ]
    for path, body, headers, status in requests:
        assert (await client.post(path, body, headers)).status == status, path
    endless_event = [Raw(b"data: "), *[Raw(b"x" * MIB)] * 1024]
    for steps in (endless_event, [Answer(200, bomb(b"{", b" "), GZIP)]):
        upstream.script(*steps)
        reply = await client.post(CHATS, STREAM)
        assert (reply.status, "limits.event_bytes" in reply.text) == (502, True)

    assert (await client.post(CHATS, CHAT)).status == 200
    assert peak_memory(pid) - at_rest < 160 * MIB


async def test_memory_growth(fake, proxy):
    """bench/soak.py does this at length, by the process's size."""
    upstream = fake("llama")
    client = await proxy(upstream, config={"limits": {"health_seconds": 3600}})
    await client.gateway.probed()

    async def one_of_each(name):
        body = STREAM | {"model": name, "messages": [{"role": "user", "content": name}]}
        for steps in (["a"], ["a", GARBAGE], [Error()]):
            upstream.script(*steps)
            await client.post(CHATS, body, {"X-Request-Id": name})
        await client.post(CHATS, b"{")
        await client.get("/props?" + name)
        upstream.script("a", STALL)
        async with connection(client, posted(CHATS, body)) as (reader, _):
            await reader.read(1)
        await until(lambda: not upstream.open_generations)

    async def kept_after(rounds):
        for number in rounds:
            await one_of_each(f"name-{number}")
        upstream.requests.clear()
        upstream.generations.clear()
        await asyncio.sleep(0.1)
        gc.collect()
        ours = (aiohttp.__name__, "chatshim")
        return sum(str(type(each).__module__).startswith(ours) for each in gc.get_objects()), *holdings()

    before, after = await kept_after(range(5)), await kept_after(range(5, 35))
    assert all(later - earlier < 10 for earlier, later in zip(before, after, strict=True))
