"""What `/chatshim/requests` shows of recent requests, and to whom."""

import asyncio
import json
import sys

import pytest

from chatshim.server.capture import MAX_CHARACTERS
from tests.server.test_cors import allow_only
from tests.server.wire import CHATS, peak_memory
from tests.servers.script import Gate

REQUESTS = "/chatshim/requests"
RECORD = {"record": 10}
KEYS = [
    "plain-key-0000",
    {"name": "bot", "key": "bot-key-1111"},
    {"name": "app", "key": "app-key-2222"},
    {"name": "ops", "key": "ops-key-3333", "admin": True},
]
MIB = 2**20


def chat(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]} | fields


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def recorded(client, body, path=CHATS, headers=None):
    """Sends a request, and returns its recording."""
    reply = await client.post(path, body, headers)
    return (await client.get(f"{REQUESTS}/{reply.headers['X-Request-Id']}", headers)).json


async def listed(client, headers=None):
    return [each["id"] for each in (await client.get(REQUESTS, headers)).json["data"]]


async def test_recording_is_off_until_it_is_asked_for(fake, proxy):
    client = await proxy(fake("llama"))
    await client.post(CHATS, chat("Hi"))
    for path in (REQUESTS, f"{REQUESTS}/abc"):
        reply = await client.get(path)
        assert (reply.status, "--record" in reply.text) == (404, True)
    assert not client.gateway.history.take()


async def test_every_api_is_recorded_with_its_prompt_raw_text_and_reply(fake, proxy):
    upstream = fake("llama")
    client = await proxy(upstream, config=RECORD, reasoning_format="think")
    raw = "<think>\nHmm.\n</think>\n\nBlue."
    bodies = {
        CHATS: chat("Colour?"),
        "/v1/responses": {"input": "Colour?"},
        "/v1/messages": chat("Colour?", max_tokens=99, system="Be brief."),
        "/v1/completions": {"prompt": "Colour?", "max_tokens": 99},
        "/completion": {"prompt": "Colour?"},
    }
    for path, body in bodies.items():
        for stream in (False, True):
            upstream.script(raw)
            found = await recorded(client, sent := body | {"stream": stream}, path)
            assert (found["path"], found["status"], found["request"]) == (path, 200, sent)
            assert found["prompt"] == (await client.post("/chatshim/explain", body)).json["prompt"]
            assert found["output"] == raw
            message = found["reply"]["choices"][0]["message"]
            expected = ("", raw) if "prompt" in body else ("Hmm.", "Blue.")
            assert (message["reasoning"].strip(), message["content"]) == expected
    assert len(await listed(client)) == 2 * len(bodies)


async def test_the_body_is_kept_byte_for_byte_and_refusals_are_recorded(fake, proxy):
    client = await proxy(fake("llama"), config=RECORD)
    body = '{ "temperature": 0.0,\r\n"seed":1234567890123456789, "messages":[{"role":"user","content":"é"}]}'
    await client.post(CHATS, body.encode(), {"X-Request-Id": "Mixed.Case"})
    assert body in (await client.get(f"{REQUESTS}/Mixed.Case")).text

    for sent in (b'{"messages": [\xff', b"[1]", b'{"a":' + b"[" * 100_000):
        found = await recorded(client, sent)
        assert (found["status"], found["request"]) == (400, sent.decode(errors="replace"))
        assert (found["prompt"], found["reply"]["error"]["code"]) == (None, found["error"])
    assert (await client.get(f"{REQUESTS}?limit=many")).status == 400


async def test_each_attempt_keeps_its_own_raw_text(fake, proxy):
    upstream = fake("llama")
    client = await proxy(upstream, config=RECORD)
    upstream.script('{"a": "one"}')
    upstream.script('{"a": 1}')
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    found = await recorded(client, chat("Hi", response_format=wanted))
    assert [attempt["output"] for attempt in found["attempts"]] == ['{"a": "one"}', '{"a": 1}']
    assert found["reply"]["choices"][0]["message"]["content"] == '{"a": 1}'
    assert "json-describe" in [change["rule"] for change in found["changes"]]
    assert found["usage"]["completion"] > 0


async def test_a_running_request_is_listed_and_keeps_its_text_when_the_client_leaves(fake, proxy):
    upstream = fake("llama")
    client = await proxy(upstream, config=RECORD)
    upstream.script("one", gate := Gate(), " two")
    async with client.session.post(client.url + CHATS, json=chat("Hi", stream=True)) as response:
        await response.content.readuntil(b"one")
        (running,) = (await client.get(REQUESTS)).json["data"]
        assert (running["status"], running["preview"]) == (None, "Hi")
    async with asyncio.timeout(30):
        while not (found := (await client.get(f"{REQUESTS}/{running['id']}")).json)["status"]:
            await asyncio.sleep(0.01)
    gate.open()
    assert (found["status"], found["output"]) == (499, "one")


async def test_the_miss_is_at_the_first_character_that_leaves_the_closest_prompt(fake, proxy):
    upstream = fake("llama")
    client = await proxy(upstream, config=RECORD)
    upstream.script("Blue.")
    first = await recorded(client, chat("😀 At 10:41, which colour?"))
    assert first["cache"] == {"diverged_at": None, "closest": None, "expected": None}
    await recorded(client, chat("Something else"))

    extended = await recorded(client, chat("😀 At 10:41, which colour?", "Blue.", "Why?"))
    assert (extended["cache"]["diverged_at"], extended["cache"]["closest"]) == (None, first["id"])
    stamped = await recorded(client, chat("😀 At 10:42, which colour?"))
    assert stamped["prompt"][stamped["cache"]["diverged_at"] :].startswith("2, which")
    assert stamped["cache"]["expected"].startswith("1, which")
    edited = await recorded(client, chat("😀 At 10:41, which colour?", "Black.", "Why?"))
    assert edited["prompt"][edited["cache"]["diverged_at"] :].startswith("ack.")


async def test_chats_that_the_server_renders_are_compared_as_it_got_them(fake, proxy):
    client = await proxy(fake("llama"), config=RECORD, chats_as="chat")
    tools = [{"type": "function", "function": {"name": name}} for name in ("read", "write")]
    first = await recorded(client, chat("Hi", tools=tools))
    extended = await recorded(client, chat("Hi", "Hello.", "Why?", tools=tools))
    assert extended["cache"] == {"diverged_at": None, "closest": first["id"], "expected": None}
    shuffled = await recorded(client, chat("Hi", tools=tools[::-1]))
    assert shuffled["prompt"] is None
    assert shuffled["server_chat"][shuffled["cache"]["diverged_at"] :].startswith("write")


async def test_a_key_sees_only_its_own_requests_and_no_key_is_kept(fake, proxy):
    client = await proxy(fake("llama"), config=RECORD | {"api_keys": KEYS})
    bot = await recorded(client, chat("Secret A, bot-key-1111 ops-key-3333"), headers=bearer("bot-key-1111"))
    app = await recorded(client, chat("Secret B"), headers={"X-Api-Key": "app-key-2222"})
    assert (bot["key_name"], app["cache"]["closest"]) == ("bot", None)

    assert await listed(client, bearer("app-key-2222")) == [app["id"]]
    assert (await client.get(f"{REQUESTS}/{bot['id']}", bearer("app-key-2222"))).status == 404
    for admin in ("ops-key-3333", "plain-key-0000"):
        assert await listed(client, bearer(admin) | {"Host": "chatshim.test"}) == [app["id"], bot["id"]]
    assert (await client.get(REQUESTS)).status == 401
    assert "Secret A, [API key] [API key]" in bot["prompt"]
    assert "-key-" not in repr(client.gateway.history.take())


async def test_one_servers_key_does_not_open_the_requests_to_another(fake, proxy):
    models = {name: {"upstream": fake("llama").url, "upstream_api_key": f"key-{name}"} for name in "ab"}
    client = await proxy(config=RECORD | {"models": models})
    found = await recorded(client, chat("Hi", model="a"), headers=bearer("key-a"))
    assert (await listed(client, bearer("key-a")), await listed(client, bearer("key-b"))) == (
        [found["id"]],
        [],
    )


async def test_no_other_origin_and_no_foreign_host_can_read(fake, proxy):
    origin = {"Origin": "http://other.test"}
    client = await proxy(allow_only(fake("vllm"), origin["Origin"]), config=RECORD)
    assert "Access-Control-Allow-Origin" in (await client.get("/v1/models", origin)).headers
    found = await recorded(client, chat("Hi"))
    for path in (REQUESTS, f"{REQUESTS}/{found['id']}"):
        reply = await client.get(path, origin)
        assert (reply.status, "Access-Control-Allow-Origin" in reply.headers) == (403, False)
        for host in ("other.test", "localhost.other.test:80", "127.0.0.1.other.test", "192.0.2.1", "[", ""):
            assert (await client.get(path, {"Host": host})).status in (400, 403), host
        for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:1"):
            reply = await client.get(path, {"Host": host})
            assert (reply.status, reply.headers["Cache-Control"]) == (200, "no-store"), host


async def test_only_the_newest_are_kept_and_a_reload_can_drop_them(fake, proxy):
    client = await proxy(fake("llama"), config={"record": 3})
    for name in "abcc":
        await client.post(CHATS, chat(name), {"X-Request-Id": name})
    newer, older, first = (await client.get(REQUESTS)).json["data"]
    assert [each["id"] for each in (newer, older, first)] == ["c", "c", "b"]
    assert (await client.get(f"{REQUESTS}/c")).json["started"] == newer["started"]
    assert (await client.get(f"{REQUESTS}/c?started={older['started']}")).json["started"] == older["started"]
    client.gateway.reload(client.gateway.config.model_copy(update={"record": 0}))
    assert not client.gateway.history.take()


async def test_every_worker_shows_the_requests_of_all(fake, proxy_process):
    client = await proxy_process(fake("llama"), flags=["--record", "--workers", "2"])
    # Each call has a connection of its own, so about half of the neighbours are on different workers.
    found = [await recorded(client, chat(f"At {minute}")) for minute in "abcdefghijkl"]
    assert [each["cache"]["closest"] for each in found[1:]] == [each["id"] for each in found[:-1]]
    assert await listed(client) == [each["id"] for each in reversed(found)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's memory")
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_memory_stays_bounded_with_large_bodies(fake, proxy_process):
    client = await proxy_process(fake("vllm"), flags=["--record"])
    body = json.dumps(chat("word " * 2 * MIB, n=10**6)).encode()  # It is refused, which spares the fake.
    found = await recorded(client, body)
    assert (found["truncated"], found["request"]) == (["request"], body[:MAX_CHARACTERS].decode())
    before = peak_memory(client.process.pid)
    for _ in range(80):
        await client.post(CHATS, body)
    assert 20 < len(await listed(client)) < 40
    assert peak_memory(client.process.pid) - before < 120 * MIB


async def test_invocations_and_infill_are_recorded_where_chatshim_writes_the_prompt(fake, proxy):
    upstream = fake("llama")
    client = await proxy(upstream, config=RECORD, fim_format="[{suffix}]{prefix}")
    for path, body in (("/invocations", chat("Hi")), ("/infill", {"input_prefix": "a", "input_suffix": "c"})):
        upstream.script("b")
        found = await recorded(client, body, path)
        assert (found["path"], found["request"], found["output"]) == (path, body, "b")
        assert found["prompt"] == upstream.generations[-1].prompt
