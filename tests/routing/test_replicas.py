"""Conversations stick and spread, and a replica that is full, down or different is passed over."""

import asyncio
from collections import Counter

import pytest

from chatshim.request import Message, Request
from chatshim.routing.affinity import conversation, rank
from tests.server.wire import CHAT, CHATS, STREAM, limits, total, until
from tests.servers.script import CUT, GARBAGE, RESET, STALL, Answer, Error, Gate

SYSTEM = "You answer for the harbour office. " * 100
CUE = "<|im_end|>\n<|im_start|>assistant"
URLS = [f"http://replica-{number}:8080" for number in range(4)]
WATCHFUL = limits(health_seconds=0.05)
UNWATCHED = limits(health_seconds=3600)
OTHER_TEMPLATE = "{% for m in messages %}<<{{ m.role }}>> {{ m.content }}\n{% endfor %}<<assistant>>"


def turns(number, count):
    """The messages of one of many conversations that share a long system prompt, after `count` replies."""
    exchange = [("assistant", "At noon."), ("user", "And then?")]
    return [("system", SYSTEM), ("user", f"When does ship {number} sail?"), *exchange * count]


def as_chatml(messages):
    return (
        "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in messages)
        + "<|im_start|>assistant\n"
    )


FORMS = {
    "chat": lambda messages: Request(messages=[Message(*each) for each in messages]),
    "shared first user turn": lambda messages: Request(
        messages=[Message("user", SYSTEM), *(Message(*each) for each in messages[1:])]
    ),
    "templated prompt": lambda messages: Request(prompts=[as_chatml(messages)]),
    "transcript": lambda messages: Request(
        prompts=["".join(f"{role}: {text}\n" for role, text in messages) + "assistant:"]
    ),
}


def owner(request, urls=URLS):
    return min(urls, key=lambda url: rank(conversation(request, CUE), url))


def chat(number, count=0):
    return CHAT | {"messages": [{"role": role, "content": text} for role, text in turns(number, count)]}


@pytest.fixture
def replicas(fake, proxy):
    async def start(kind="vllm", count=2, config=UNWATCHED, **options):
        upstreams = [fake(kind, **options) for _ in range(count)]
        client = await proxy(upstreams, config=config)
        await client.gateway.probed()
        return upstreams, client

    return start


async def taker(upstreams, client, body, path=CHATS):
    before = [len(upstream.generations) for upstream in upstreams]
    assert (await client.post(path, body)).status == 200
    (found,) = [each for each, count in zip(upstreams, before, strict=True) if len(each.generations) > count]
    return found


def readiness(client):
    return [upstream["ready"] for upstream in client.gateway.status()[0]["upstreams"]]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_conversations_stick_and_spread_evenly_despite_one_system_prompt(form):
    owners = [{owner(form(turns(number, count))) for count in range(3)} for number in range(1000)]
    assert all(len(each) == 1 for each in owners)
    shares = Counter(each.pop() for each in owners)
    assert all(200 < shares[url] < 300 for url in URLS)


def test_a_lost_replica_moves_only_its_own_conversations():
    for number in range(200):
        request = FORMS["chat"](turns(number, 0))
        assert owner(request) in (URLS[0], owner(request, URLS[1:]))


def test_a_cache_key_overrides_the_text():
    def keyed(number, key):
        return owner(Request(prompts=[f"Ship {number}"], extra={"prompt_cache_key": key}))

    assert len({keyed(number, "one") for number in range(50)}) == 1
    assert len({keyed(0, f"key-{number}") for number in range(50)}) == len(URLS)


@pytest.mark.parametrize("template", ["chatml", "llama-2", "llama-3", "mistral", "gemma", "vicuna", "alpaca"])
async def test_the_first_turn_of_a_raw_prompt_is_found_in_the_models_template(fake, proxy, template):
    client = await proxy(fake("vllm"), template=template)
    cue = (await client.gateway.catalog.first.pick(Request())).reply_cue

    async def key(number, count):
        prompt = (await client.post("/chatshim/explain", chat(number, count))).json["prompt"]
        return conversation(Request(prompts=[prompt]), cue)

    assert await key(1, 0) == await key(1, 2) != await key(2, 2)


async def test_proxies_that_share_nothing_agree_whatever_the_order_of_their_lists(replicas, proxy):
    upstreams, client = await replicas("llama")
    other = await proxy(upstreams[::-1])
    await other.gateway.probed()
    forms = [
        (CHATS, chat),
        ("/completion", lambda number, count: {"prompt": as_chatml(turns(number, count))}),
    ]
    for path, body in forms:
        first = [await taker(upstreams, client, body(number, 0), path) for number in range(20)]
        assert first == [await taker(upstreams, other, body(number, 1), path) for number in range(20)]
        assert set(first) == set(upstreams)


async def test_a_full_replica_spills_over_and_gets_its_conversation_back(replicas):
    upstreams, client = await replicas("llama", slots=3)
    home = await taker(upstreams, client, CHAT)
    (away,) = set(upstreams) - {home}
    home.default = away.default = [gate := Gate()]
    held, loads = [], []
    for count in range(1, 7):
        held.append(asyncio.create_task(client.post(CHATS, CHAT)))
        await until(lambda: home.open_generations + away.open_generations == count)  # noqa: B023
        loads.append((home.open_generations, away.open_generations))
    assert loads == [(1, 0), (2, 0), (3, 0), (3, 1), (3, 2), (4, 2)]
    gate.open()
    await asyncio.gather(*held)
    assert await taker(upstreams, client, CHAT) is home


@pytest.mark.parametrize(
    ("path", "body", "faults"),
    [
        (CHATS, STREAM, [[RESET], [GARBAGE], [CUT], [Error()], [Answer(429)], [STALL]]),
        (CHATS, CHAT, [["half a reply", RESET]]),
        ("/completion", {"prompt": "a", "stream": True}, [[RESET], [GARBAGE], [Answer(503)], [STALL]]),
        ("/infill", {"prompt": "a"}, [[RESET], [Answer(503)], [Answer(429)], [STALL]]),
    ],
    ids=["stream", "whole", "native", "relay"],
)
async def test_a_request_that_has_sent_its_client_nothing_fails_over(replicas, path, body, faults):
    upstreams, client = await replicas("llama")
    client.gateway.transport.set_limits(client.gateway.config.limits.model_copy(update={"idle_seconds": 0.5}))
    for upstream in upstreams:
        upstream.routes["/infill"], upstream.default = upstream.completion, [" Nile"]
    home = await taker(upstreams, client, body, path)
    for steps in faults:
        home.script(*steps)
        reply = await client.post(path, body)
        assert (reply.status, " Nile" in reply.text, "half" in reply.text) == (200, True, False), steps
        assert "failover" in reply.headers["x-chatshim-changes"]
    home.stop()
    assert (await client.post(path, body)).status == 200
    counted = (await client.get("/chatshim/metrics")).text
    assert total(counted, "chatshim_retries_total", cause="failover") == len(faults) + 1
    assert [replica.in_flight for replica in client.gateway.catalog.first.replicas] == [0, 0]


async def test_what_no_other_replica_could_mend_is_not_sent_again(replicas):
    upstreams, client = await replicas("llama")
    for steps, status, generations in [
        (["begun", RESET], 200, 1),
        ([Error("no", 400)], 400, 1),
        ([RESET], 502, 2),
    ]:
        for upstream in upstreams:
            upstream.default = steps
            upstream.generations.clear()
        reply = await client.post(CHATS, STREAM)
        assert (reply.status, '"error"' in reply.text) == (status, True)
        assert sum(len(upstream.generations) for upstream in upstreams) == generations


async def test_health_checks_take_a_replica_out_and_bring_it_back(replicas):
    upstreams, client = await replicas(config=WATCHFUL)
    home = await taker(upstreams, client, CHAT)
    home.healthy = False
    await until(lambda: not all(readiness(client)))
    reply = await client.post(CHATS, CHAT)
    assert (reply.status, "failover" in reply.headers.get("x-chatshim-changes", "")) == (200, False)
    home.healthy = True
    await until(lambda: all(readiness(client)))
    assert await taker(upstreams, client, CHAT) is home


@pytest.mark.parametrize(
    "difference", [{"template": OTHER_TEMPLATE}, {"add_bos": True}, {"root": "org/other"}]
)
async def test_a_replica_that_disagrees_is_reported_and_never_used(fake, proxy, caplog, difference):
    odd, *usual = fake("vllm", **difference), fake("vllm"), fake("vllm")
    client = await proxy([odd, *usual], config=WATCHFUL)
    await client.gateway.probed()
    await until(lambda: f"{odd.url}: It serves another model" in caplog.text)
    assert readiness(client) == [False, True, True]
    odd.requests.clear()
    assert odd not in [await taker([odd, *usual], client, chat(number)) for number in range(12)]
    for upstream in usual:
        upstream.stop()
    assert [(await client.post(path, CHAT)).status for path in (CHATS, "/tokenize")] == [503, 503]
    assert not any(b"river" in request.data or b"ship" in request.data for request in odd.requests)


@pytest.mark.parametrize("kind", ["llama", "vllm"])
@pytest.mark.parametrize("is_seen_down", [True, False])
async def test_a_server_that_comes_back_with_another_model_is_probed_again(
    replicas, fake, kind, is_seen_down
):
    (old,), client = await replicas(kind, 1, WATCHFUL)
    if is_seen_down:
        old.stop()
        await until(lambda: not any(readiness(client)))
        new = fake(kind, template=OTHER_TEMPLATE, port=old.port)
    else:
        new = old
        new.template, new.model = OTHER_TEMPLATE, "other"
    await until(lambda: client.gateway.status()[0]["template"] and all(readiness(client)))
    async with asyncio.timeout(30):
        while not (new.generations and new.generations[-1].prompt.endswith("<<assistant>>")):
            reply = await client.post(CHATS, CHAT)
            assert not is_seen_down or (reply.status == 200 and "<<user>>" in new.generations[-1].prompt)


@pytest.mark.parametrize("kind", ["llama", "vllm", "tgi"])
async def test_it_starts_while_its_server_is_down_or_loading_and_recovers(fake, proxy, kind):
    upstream = fake(kind)
    upstream.stop()
    client = await proxy(upstream, config=WATCHFUL)
    reply = await client.post(CHATS, STREAM)
    assert (reply.status, reply.headers["Retry-After"], "refused" in reply.text) == (503, "1", True)
    assert [(await client.get(f"/chatshim/{name}")).status for name in ("health", "ready")] == [200, 503]
    upstream.healthy = False
    upstream.start()
    await until(lambda: "loading" in client.gateway.status()[0]["fault"])
    assert "loading" in (await client.post(CHATS, CHAT)).json["error"]["message"]
    upstream.healthy = True
    await until(lambda: all(readiness(client)))
    assert (await client.post(CHATS, CHAT)).status == 200


async def test_one_503_from_a_healthy_server_costs_no_probe_and_no_other_request(replicas):
    (upstream,), client = await replicas(count=1)
    upstream.script(Answer(503))
    assert [(await client.post(CHATS, CHAT)).status for _ in range(2)] == [503, 200]
    assert len(upstream.requests_to("/tokenizer_info")) == 1


async def test_a_probe_that_refuses_the_model_is_not_repeated_at_each_health_check(fake, proxy):
    upstream = fake("vllm", bos_token=None)
    client = await proxy(upstream, bos="always", config=WATCHFUL)
    assert "bos is always" in (await client.post(CHATS, CHAT)).text
    await until(lambda: len(upstream.requests_to("/health")) > 2)
    assert len(upstream.requests_to("/tokenizer_info")) == 1
