"""A request moves on to the next model that its key may use, as long as nothing has been sent."""

import pytest

from tests.server.wire import CHAT, CHATS, STREAM, bearer, limits, total
from tests.servers.process import free_port
from tests.servers.script import CUT, RESET, Answer, Delay, Error

BODIES = {
    CHATS: CHAT,
    "/v1/completions": {"prompt": "A river"},
    "/v1/responses": {"input": "Name a river."},
    "/v1/messages": CHAT,
    "/completion": {"prompt": "A river"},
}
TOO_LONG = Answer(400, {"error": {"message": "the request exceeds the available context size"}})
BUSY = Answer(429, {"error": {"message": "busy"}})


def down(**keys):
    return {"upstream": f"http://127.0.0.1:{free_port()}", **keys}


@pytest.fixture
def pair(fake, proxy):
    """`await pair(**top-level keys)`: a proxy, the server of `m`, and that of its fallback, `spare`."""

    async def start(**config):
        first, second = fake("llama"), fake("llama")
        models = {
            "m": {"upstream": first.url, "fallback": "spare", "system_prompt": "First."},
            "spare": {"upstream": second.url, "overrides": {"temperature": 0.25}},
        }
        client = await proxy(config={"models": models, **config})
        await client.gateway.probed()
        return client, first, second

    return start


async def test_every_api_is_planned_afresh_and_names_the_model_that_answered(pair):
    client, first, second = await pair()
    cases = [
        (path, stream, fault) for path in BODIES for stream in (False, True) for fault in (BUSY, TOO_LONG)
    ]
    for path, stream, fault in [*cases, (CHATS, False, RESET), (CHATS, True, RESET)]:
        first.script(fault)
        reply = await client.post(path, BODIES[path] | {"model": "m", "stream": stream})
        assert reply.status == 200 and '"model":"spare"' in reply.text, (path, stream, fault)
        changes = reply.headers["x-chatshim-changes"]
        assert changes.startswith("fallback") and "system-prompt" not in changes
        assert second.generations[-1].request.body["temperature"] == 0.25
        assert "First." not in second.generations[-1].prompt
    counted = (await client.get("/chatshim/metrics")).text
    assert total(counted, "chatshim_requests_total", model="spare", status="200") == len(cases) + 2
    assert (await client.post(CHATS, CHAT)).json["model"] == "m"


async def test_a_bad_request_or_a_reply_that_has_begun_stays_with_its_model(pair):
    client, first, second = await pair()
    first.script(Error("bad", 400))
    assert (await client.post(CHATS, CHAT)).status == 400
    first.script("The Nile", Delay(0.05), CUT)
    assert (await client.post(CHATS, STREAM)).events[-1]["error"]["code"] == "upstream_error"
    assert not second.generations


async def test_pings_do_not_rule_a_fallback_out(pair):
    client, first, _ = await pair(**limits(first_ping_seconds=0.01))
    first.script(Delay(0.3), RESET)
    reply = await client.post(CHATS, STREAM)
    assert reply.text.startswith(": ping") and {event["model"] for event in reply.events} == {"spare"}


async def test_the_error_is_one_that_a_retry_may_mend_if_any_is(pair):
    client, first, second = await pair()
    for own, spare, status in ((BUSY, TOO_LONG, 429), (TOO_LONG, BUSY, 429), (TOO_LONG, TOO_LONG, 400)):
        for path in (CHATS, "/completion"):
            first.script(own)
            second.script(spare)
            assert (await client.post(path, BODIES[path])).status == status


async def test_a_fallback_that_lacks_a_native_route_leaves_the_error_as_it_was(fake, proxy):
    server = fake("llama")
    models = {"m": {"upstream": server.url, "fallback": "spare"}, "spare": {"upstream": fake("vllm").url}}
    client = await proxy(config={"models": models})
    for fault in (TOO_LONG, BUSY):
        server.script(fault)
        assert (await client.post("/completion", BODIES["/completion"])).status == fault.status


async def test_a_chain_skips_what_is_down_or_closed_to_the_key(fake, proxy):
    url = fake("llama").url
    models = {"m": down(fallback=["dead", "private"]), "dead": down(fallback="last")}
    models |= {"private": {"upstream": url}, "last": {"upstream": url}}
    keys = [
        "all",
        {"name": "a", "key": "some", "models": ["m", "last"]},
        {"name": "b", "key": "one", "models": "m"},
    ]
    client = await proxy(config={"models": models, "api_keys": keys})
    replies = [await client.post(CHATS, CHAT, bearer(key)) for key in ("all", "some", "one")]
    assert [reply.json.get("model", reply.status) for reply in replies] == ["private", "last", 503]


async def test_a_fallback_opens_no_locked_server_and_gets_no_other_models_token_ids(fake, proxy):
    server = fake("llama", api_key="lock")
    models = {"m": down(fallback="spare"), "spare": {"upstream": server.url, "upstream_api_key": "lock"}}
    client = await proxy(config={"models": models})
    for prompt, key, status in (("A", "lock", 200), ("A", "other", 503), ([5, 6], "lock", 503)):
        assert (await client.post("/v1/completions", {"prompt": prompt}, bearer(key))).status == status


async def test_a_request_that_breaks_two_servers_is_not_sent_to_a_third(fake, proxy):
    server = fake("llama")
    models = {name: {"upstream": server.url} for name in ("m", "b", "c")}
    models["m"]["fallback"] = ["b", "c"]
    client = await proxy(config={"models": models})
    server.default = [Error()]
    assert ((await client.post(CHATS, CHAT)).status, len(server.generations)) == (502, 2)


async def test_a_recording_is_of_the_model_that_answered(pair):
    client, first, second = await pair(record=10)
    for path, script in ((CHATS, ["The Am", Delay(0.05), CUT]), ("/completion", [BUSY])):
        first.script(*script)
        second.script("The Nile")
        reply = await client.post(path, BODIES[path])
        found = (await client.get(f"/chatshim/requests/{reply.headers['X-Request-Id']}")).json
        assert [attempt["output"] for attempt in found["attempts"]] == ["The Nile"]
        assert found["reply"]["choices"][0]["message"]["content"] == "The Nile"
        assert found["model"] == "spare" and "First." not in found["prompt"]


async def test_a_stream_that_has_had_a_ping_is_told_why_no_model_answered(fake, proxy):
    server = fake("llama")
    models = {name: {"upstream": server.url} for name in ("m", "b", "c")}
    models["m"]["fallback"] = ["b", "c"]
    client = await proxy(config={"models": models, **limits(first_ping_seconds=0.01)})
    await client.gateway.probed()
    server.default = [Delay(0.3), Error()]
    reply = await client.post(CHATS, STREAM)
    assert reply.text.startswith(": ping") and reply.events[-1]["error"]["code"] == "upstream_error"
