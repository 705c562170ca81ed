"""Each limit refuses with its own error, and what is within the limits is served."""

import asyncio
import json
from unittest import mock

import pytest

from tests.server.wire import CHAT, CHATS, STREAM, connection, head, posted, read_reply, sent, until
from tests.servers.script import STALL, Answer, Delay, Gate, Raw

pytestmark = pytest.mark.asyncio(loop_scope="module")

SMALL = {"body_bytes": 10_000, "nesting": 8, "choices": 4, "event_bytes": 4_000_000, "request_seconds": 0.3}
BODY_ROUTES = [CHATS, "/completion", "/tokenize", "/chatshim/explain"]
STREAMS = [
    ("vllm", CHATS, STREAM),
    ("tgi", "/generate_stream", {"inputs": "a"}),
    ("tgi", "/invocations", {"inputs": "a", "stream": True}),
]
streams = pytest.mark.parametrize(("kind", "path", "body"), STREAMS, ids=["policy", "native", "relay"])


def refusal(status, body):
    return status, json.loads(body)["error"]["code"]


def text_event(text):
    return b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "text": text}]}).encode()


@pytest.mark.parametrize("path", BODY_ROUTES)
async def test_a_body_is_refused_as_soon_as_it_is_known_to_be_too_large(rig, path):
    upstream, client = await rig("llama", **SMALL)
    announced = head(path, "Content-Length: 10001") + b"{"
    unending = head(path, "Transfer-Encoding: chunked") + b"2711\r\n{" + b" " * 10_000 + b"\r\n"
    for request in (announced, unending):
        assert refusal(*await sent(client, request)) == (413, "request_too_large")
    assert not upstream.requests
    assert (await client.post(path, json.dumps(CHAT).ljust(10_000).encode())).status == 200


@pytest.mark.parametrize("path", BODY_ROUTES)
@pytest.mark.parametrize(("depth", "status"), [(7, 200), (8, 400), (4000, 400)])
async def test_nesting(rig, path, depth, status):
    _, client = await rig("llama", **SMALL)
    body = json.dumps(CHAT | {"x": "@"}).replace('"@"', "[" * depth + "]" * depth)
    reply = await client.post(path, body.encode())
    assert (reply.status, "request_too_complex" in reply.text) == (status, status == 400)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (CHATS, CHAT | {"n": 4}, 200),
        (CHATS, CHAT | {"n": 5}, 400),
        ("/v1/completions", {"prompt": ["a", "b", "c"], "n": 2}, 400),
        ("/completion", {"prompt": ["a"] * 5}, 400),
        ("/completion", {"prompt": ["a"] * 2, "n": 2}, 200),
        ("/completion", {"prompt": ["a"] * 2, "n": 3}, 400),
        ("/completion", {"prompt": "a", "n_cmpl": 5}, 400),
    ],
)
async def test_fan_out(rig, path, body, status):
    _, client = await rig("llama", **SMALL)
    reply = await client.post(path, body)
    assert (reply.status, "too_many_choices" in reply.text) == (status, status == 400)


@pytest.mark.parametrize(("path", "start"), [(CHATS, b"{"), ("/tokenize", b"{"), ("/upload", b"RIFF")])
async def test_a_sender_that_stalls_gets_a_408(rig, path, start):
    _, client = await rig("llama", **SMALL)
    assert refusal(*await sent(client, head(path, "Content-Length: 999") + start)) == (408, "request_timeout")


@pytest.mark.parametrize(
    ("start", "answer"),
    [
        (b"", b""),
        (b"POST / HTTP/1.1\r\nX-Slow: ", b""),
        (head(CHATS, "Content-Length: 9999"), b"HTTP/1.1 408"),
    ],
    ids=["silent", "headers", "body"],
)
async def test_a_sender_that_drips_is_not_waited_for(rig, start, answer):
    _, client = await rig("llama", **SMALL)
    async with connection(client, start) as (reader, writer), asyncio.timeout(30):
        reading = asyncio.ensure_future(reader.read(12))
        while not (await asyncio.wait([reading], timeout=0.07))[0]:
            writer.write(b" " if start else b"")
        assert isinstance(reading.exception(), ConnectionError) or reading.result() == answer


@pytest.mark.parametrize(
    ("path", "body"), [(CHATS, STREAM), ("/completion", {"prompt": "a", "stream": True})]
)
@pytest.mark.parametrize(
    "steps",
    [
        [Raw(b"data: " + b"x" * 4_000_001), STALL],
        [Answer(200, b" " * 4_000_001)],
        [Answer(500, b" " * 4_000_001)],
    ],
    ids=["event", "reply", "error"],
)
async def test_too_much_from_a_server_at_once_is_a_502(rig, path, body, steps):
    upstream, client = await rig("llama", **SMALL)
    upstream.script(*steps)
    reply = await client.post(path, body)
    assert (reply.status, "limits.event_bytes" in reply.text) == (502, True)


async def test_requests_past_the_limit_get_a_429_while_monitoring_goes_on(rig):
    upstream, client = await rig(in_flight=2)
    upstream.default = [gate := Gate(), "Nile"]
    held = asyncio.gather(*(client.post(CHATS, CHAT) for _ in range(2)))
    await until(lambda: upstream.open_generations == 2)
    for path in (CHATS, "/tokenize"):
        reply = await client.post(path, CHAT)
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
    for name in ("health", "ready", "status", "metrics"):
        assert (await client.get(f"/chatshim/{name}")).status == 200
    gate.open()
    assert [reply.status for reply in [*await held, await client.post(CHATS, CHAT)]] == [200] * 3


async def test_aiohttp_body_limit(rig):
    _, client = await rig()
    reply = await client.post(CHATS, CHAT | {"x_padding": "x" * 3_000_000})
    assert reply.status == 200


async def test_aiohttp_line_limit(rig):
    upstream, client = await rig()
    upstream.script(Raw(text_event("x" * 2_000_000)))
    chunks = (await client.post(CHATS, STREAM)).events
    assert sum(len(chunk["choices"][0]["delta"].get("content", "")) for chunk in chunks) == 2_000_000


async def test_aiohttp_pool_limit(rig):
    upstream, client = await rig()
    upstream.default = [gate := Gate(), "Nile"]
    replies = asyncio.gather(*(client.post(CHATS, STREAM) for _ in range(250)))
    await until(lambda: upstream.open_generations == 250)
    gate.open()
    assert all(reply.text.endswith("[DONE]\n\n") for reply in await replies)


@streams
async def test_long_streams_buffering(rig, kind, path, body):
    upstream, client = await rig(kind)
    upstream.script(" river", STALL)
    async with client.session.post(client.url + path, json=body) as response, asyncio.timeout(30):
        await response.content.readuntil(b"river")
        assert response.headers["X-Accel-Buffering"] == "no"


@streams
async def test_long_streams_idle_drop(rig, kind, path, body):
    upstream, client = await rig(kind, ping_seconds=0.02)
    upstream.script(" river", gate := Gate(), " bank")
    async with client.session.post(client.url + path, json=body) as response, asyncio.timeout(30):
        await response.content.readuntil(b"\n\n: ping\n\n: ping\n\n")
        gate.open()
        assert b" bank" in await response.read()


async def test_a_relayed_event_is_not_split_by_a_ping(rig):
    upstream, client = await rig("tgi", ping_seconds=0.02)
    upstream.script(Raw(b"event: a\n"), Delay(0.1), Raw(b"data: {}\n\n"))
    assert (await client.post(*STREAMS[2][1:])).text.startswith("event: a\ndata: {}\n\n")


@pytest.mark.parametrize(("first_ping", "status"), [(None, 429), (0.02, 200)])
async def test_only_a_configured_first_ping_commits_the_status(rig, first_ping, status):
    upstream, client = await rig("llama", ping_seconds=0.02, first_ping_seconds=first_ping)
    upstream.script(Delay(0.15), Answer(429))
    reply = await client.post(CHATS, STREAM)
    assert (reply.status, reply.text.startswith(": ping")) == (status, status == 200)
    assert "upstream_overloaded" in reply.text


async def test_long_streams_first_byte_timeout(rig):
    """Of the short limits, none bounds the wait for a server's headers."""
    upstream, client = await rig("llama", **SMALL, connect_seconds=0.3)
    upstream.script(Delay(0.6), "Nile")
    assert (await client.post(CHATS, CHAT)).status == 200


@streams
async def test_long_streams_aiohttp_total_timeout(rig, kind, path, body):
    upstream, client = await rig(kind, idle_seconds=0.5, connect_seconds=0.5, request_seconds=0.5)
    upstream.script(*[" and", Delay(0.05)] * 15, " bank")
    reply = await client.post(path, body)
    assert " bank" in reply.text and "error" not in reply.text


@streams
async def test_a_token_sets_no_timer(rig, kind, path, body):
    upstream, client = await rig(kind)
    upstream.script(*[" and", Delay(0.002)] * 50, " bank")
    loop = asyncio.get_running_loop()
    with mock.patch.object(loop, "call_at", wraps=loop.call_at) as timers:
        assert " bank" in (await client.post(path, body)).text
    assert 0 < timers.call_count < 25


@streams
async def test_a_slow_reader_slows_its_server_and_loses_nothing(rig, kind, path, body):
    upstream, client = await rig(kind, idle_seconds=1.5)
    text, count, written = "x" * 100_000, 400, []
    event = text_event(text) if kind == "vllm" else b'data: {"token":{"text":"%b"}}\n\n' % text.encode()
    upstream.default = lambda _: (written.append(place) or Raw(event) for place in range(count))
    async with client.session.post(client.url + path, json=body) as response:
        before = None
        while before != len(written):
            before = len(written)
            await asyncio.sleep(0.15)
        await asyncio.sleep(1.6)  # The server's wait for the reader is no silence of its own.
        assert len(written) < count
        assert (await response.read()).count(text.encode()) == count


async def test_a_connection_serves_on_after_a_refusal(rig):
    _, client = await rig("llama", **SMALL)
    async with connection(client, posted(CHATS, b" " * 20_000) + posted(CHATS, CHAT)) as (reader, _):
        assert [(await read_reply(reader))[0] for _ in range(2)] == [413, 200]
