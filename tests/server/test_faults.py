"""Every phase of a request is interrupted, on each adapter and route, and nothing is left behind."""

import asyncio
from unittest import mock

import aiohttp
import pytest

from tests.server.wire import CHAT, CHATS, STREAM, connection, nothing_left_behind, posted, until
from tests.servers.script import CUT, END, GARBAGE, RESET, STALL, Answer, Error, Raw

pytestmark = pytest.mark.asyncio(loop_scope="module")

KINDS = ["llama", "llama_old", "vllm", "tgi"]
NATIVE = {
    "llama": ("/completion", {"prompt": "Rivers:", "stream": True}),
    "llama_old": ("/completion", {"prompt": "Rivers:", "stream": True}),
    "tgi": ("/generate_stream", {"inputs": "Rivers:"}),
}
NATIVE_WHOLE = {"llama": ("/completion", {"prompt": "Rivers:"}), "tgi": ("/generate", {"inputs": "Rivers:"})}
RELAYED = ("/invocations", {"inputs": "Rivers:", "stream": True})
FAULTS = {
    "reset": (RESET, 502),
    "stalled": (STALL, 504),
    "garbage": (GARBAGE, 502),
    "cut mid-event": (CUT, 502),
    "no final event": (END, 502),
}
CODES = {502: "upstream_error", 504: "upstream_timeout"}
TIMES = 3
"""One leaked socket could hide in the place of a pooled one."""


@pytest.fixture(scope="module", autouse=True)
def brief_pool():
    """An idle pooled socket is no leak, but it takes seconds to go."""
    with mock.patch("chatshim.backends.http.client.KEEP_ALIVE_SECONDS", 0.02):
        yield


def cases(table):
    return pytest.mark.parametrize(("step", "status"), table.values(), ids=table)


async def suffering(rig, kind, steps, path, body):
    """The replies to requests whose generations all play those steps."""
    upstream, client = await rig(kind, **({"idle_seconds": 0.25} if STALL in steps else {}))
    upstream.default = steps
    async with nothing_left_behind(upstream):
        replies = await asyncio.gather(
            *(client.post(path, body) for _ in range(TIMES)), return_exceptions=True
        )
    upstream.default = ["Nile"]
    assert "Nile" in (await client.post(CHATS, CHAT)).text
    return replies


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("body", "before"), [(STREAM, []), (CHAT, ["The Nile"])], ids=["stream", "whole"])
@cases(FAULTS | {"failed": (Error("out of memory"), 502)})
async def test_a_fault_before_the_client_has_a_byte_is_a_status(rig, kind, body, before, step, status):
    for reply in await suffering(rig, kind, [*before, step], CHATS, body):
        assert (reply.status, reply.json["error"]["code"]) == (status, CODES[status])


@pytest.mark.parametrize("kind", KINDS)
@cases(FAULTS | {"failed": (Error("out of memory"), 502)})
async def test_a_fault_in_mid_stream_is_an_error_event_and_no_finish(rig, kind, step, status):
    for reply in await suffering(rig, kind, ["The Nile", step], CHATS, STREAM):
        *chunks, last = reply.events
        assert (reply.status, last["error"]["code"]) == (200, CODES[status])
        assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "The Nile"
        assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)


@pytest.mark.parametrize("kind", NATIVE)
@cases(FAULTS)
async def test_a_native_stream_that_never_began_fails_with_a_status(rig, kind, step, status):
    for reply in await suffering(rig, kind, [step], *NATIVE[kind]):
        assert (reply.status, reply.json["error"]["code"]) == (status, CODES[status])


@pytest.mark.parametrize("kind", NATIVE_WHOLE)
@cases(FAULTS)
async def test_a_whole_native_reply_fails_with_a_status(rig, kind, step, status):
    for reply in await suffering(rig, kind, ["The Nile", step], *NATIVE_WHOLE[kind]):
        assert (reply.status, reply.json["error"]["code"]) == (status, CODES[status])


@pytest.mark.parametrize("kind", ["llama", "tgi"])
@cases(FAULTS | {"failed": (Error("out of memory"), 500)})
async def test_a_native_stream_ends_in_one_error_event_of_the_servers_dialect(rig, kind, step, status):
    for reply in await suffering(rig, kind, ["The Nile", step], *NATIVE[kind]):
        *tokens, last = reply.events
        assert tokens and not any("error" in event for event in tokens)
        if kind == "tgi":
            assert isinstance(last["error"], str) and last["error_type"]
        else:
            assert last["error"]["code"] == status


@cases({name: FAULTS[name] for name in ("reset", "stalled")})
async def test_a_relayed_reply_that_never_began_fails_with_a_status(rig, step, status):
    for reply in await suffering(rig, "tgi", [step], *RELAYED):
        assert (reply.status, reply.json["error"]["code"]) == (status, CODES[status])


@pytest.mark.parametrize("step", [RESET, STALL, CUT], ids=["reset", "stalled", "cut mid-event"])
async def test_a_relayed_reply_that_breaks_off_does_not_look_whole(rig, step):
    for outcome in await suffering(rig, "tgi", ["The Nile", step], *RELAYED):
        assert isinstance(outcome, aiohttp.ClientPayloadError)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("step", "status"),
    [
        (Answer(200, b"<html>Welcome</html>"), 502),
        (Answer(200, [1]), 502),
        (Answer(200, b"not gzip", {"Content-Encoding": "gzip"}), 502),
        (Answer(302, b"", {"Location": "/elsewhere"}), 502),
        (Answer(502, b"<html>Bad gateway</html>"), 502),
        (Answer(429, b"", {"Retry-After": "7"}), 429),
        (Raw(b"data: 7\n\n"), 502),
    ],
    ids=["page", "list", "false gzip", "redirect", "gateway", "busy", "number"],
)
async def test_a_reply_that_is_no_generation_is_an_error(rig, kind, step, status):
    for reply in await suffering(rig, kind, [step], CHATS, STREAM):
        assert (reply.status, reply.headers.get("Retry-After")) == (status, "7" if status == 429 else None)
        assert reply.json["error"]["message"]


LEAVING = [
    *((kind, CHATS, body) for kind in KINDS for body in (CHAT, STREAM, STREAM | {"n": 3})),
    *((kind, *request) for table in (NATIVE, NATIVE_WHOLE) for kind, request in table.items()),
    ("tgi", *RELAYED),
]


@pytest.mark.parametrize(("kind", "path", "body"), LEAVING)
@pytest.mark.parametrize("before", [[], ["The Nile"]], ids=["before the first byte", "midway"])
async def test_cancel_disconnect(rig, kind, path, body, before):
    upstream, client = await rig(kind)
    upstream.default = [*before, STALL]
    async with nothing_left_behind(upstream):
        for _ in range(TIMES):
            async with connection(client, posted(path, body)):
                await until(lambda: upstream.open_generations == body.get("n", 1))
                await until(lambda: bool(upstream.generations[-1].tokens) == bool(before))
            await until(lambda: not upstream.open_generations)
    assert not any(generation.finish for generation in upstream.generations)


@pytest.mark.parametrize("path", [CHATS, "/completion", "/upload"])
async def test_a_client_that_leaves_in_mid_request_leaves_nothing(rig, path):
    upstream, client = await rig("llama")
    async with nothing_left_behind(upstream), connection(client, posted(path, b"x" * 1000)[:-500]):
        await asyncio.sleep(0.02)
    assert not upstream.requests


async def test_one_failed_choice_stops_the_others(rig):
    upstream, client = await rig()
    upstream.default = [STALL]
    upstream.script(STALL)
    upstream.script(GARBAGE)
    async with nothing_left_behind(upstream):
        assert (await client.post(CHATS, CHAT | {"n": 4})).status == 502


@pytest.mark.parametrize("kind", ["llama", "vllm", "tgi"])
async def test_a_killed_server_fails_its_streams_is_refused_and_recovers(rig, kind):
    upstream, client = await rig(kind)
    requests = [(CHATS, STREAM), *([NATIVE[kind]] if kind in NATIVE else [])]
    upstream.default = ["The Nile", STALL]
    async with nothing_left_behind(upstream):
        streams = [await client.session.post(client.url + path, json=body) for path, body in requests]
        upstream.stop()
        for stream in streams:
            assert (await stream.text()).split("data: ")[-1].startswith('{"error":')
        for path, body in [*requests, (CHATS, CHAT), ("/tokenize", {"inputs": "a"})]:
            reply = await client.post(path, body)
            assert (reply.status, reply.json["error"]["code"]) == (503, "upstream_unavailable")
        upstream.default = ["Nile"]
        upstream.start()
    await asyncio.sleep(0.25)
    assert (await client.post(CHATS, CHAT)).status == 200
