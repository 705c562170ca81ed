"""One request harms no other: compilations wait their turn, and a small body cannot multiply."""

import asyncio
import gc
import json
import resource
import sys
import threading
import time

import pytest

from bench import costly
from bench.upstream import canned
from chatshim.api import complexity
from chatshim.concurrency.interrupts import checkpoint
from chatshim.errors import BadRequest
from chatshim.grammar import compile as schemas
from chatshim.grammar.cache import Cache
from chatshim.pipeline import retries
from chatshim.plan import Plan
from tests.server.wire import CHAT, CHATS, connection, peak_memory, posted, until
from tests.servers.script import Answer

COMPLETIONS = "/v1/completions"
MB = 1_000_000
USAGE = {"prompt_tokens": 1, "completion_tokens": 1}


def constrained(title):
    return CHAT | {"json_schema": {"title": f"{title} {time.time_ns()}", "enum": [1]}}


@pytest.fixture
def slow(monkeypatch):
    """A schema titled "slow" keeps compiling until `release` is set. `running` holds those that now are."""

    class Slow:
        release, running, finished = threading.Event(), [], []

    def checker(schema, budget, usual=schemas.SchemaValidator):
        if (title := schema.get("title", "")).startswith("slow"):
            Slow.running.append(title)
            try:
                while not Slow.release.is_set():
                    checkpoint()
            finally:
                Slow.running.remove(title)
            Slow.finished.append(title)
        return usual(schema, budget)

    monkeypatch.setattr(schemas, "SchemaValidator", checker)
    monkeypatch.setattr("chatshim.concurrency.scheduler.LEVEL_SECONDS", (0.02, 0.05, float("inf")))
    yield Slow
    Slow.release.set()


@pytest.fixture
async def client(slow, fake, proxy):
    upstream = fake("vllm")
    upstream.default = [Answer(body={"choices": [{"text": "1", "finish_reason": "stop"}], "usage": USAGE})]
    return await proxy(upstream)


async def test_other_work_does_not_wait_for_compilations(slow, client):
    stored = await client.post("/v1/responses", {"model": "m", "input": "Hi"})
    waiting = [asyncio.create_task(client.post(CHATS, constrained(f"slow {n}"))) for n in range(12)]
    await until(lambda: slow.running)
    async with asyncio.timeout(30):
        for path, body in [
            (CHATS, CHAT | {"user": "x" * 300_000}),
            ("/v1/responses", {"model": "m", "input": "Hi", "previous_response_id": stored.json["id"]}),
            (CHATS, constrained("cheap")),
        ]:
            assert (await client.post(path, body)).status == 200
    assert not any(task.done() for task in waiting)
    slow.release.set()
    assert {reply.status for reply in await asyncio.gather(*waiting)} == {200}


async def test_equal_compilations_are_merged_and_outlive_the_client_that_began_them(slow, client):
    body = constrained("slow")
    replica = client.gateway.catalog.first.replicas[0]
    async with connection(client, posted(CHATS, body)):
        await until(lambda: slow.running)
        others = [asyncio.create_task(client.post(CHATS, body)) for _ in range(5)]
        await until(lambda: sum(client.gateway.scheduler._waiters.values()) == 6)
    await until(lambda: sum(client.gateway.scheduler._waiters.values()) == 5)
    assert (len(slow.running), replica.in_flight) == (1, 0)
    slow.release.set()
    assert {reply.status for reply in await asyncio.gather(*others)} == {200}
    assert len(slow.finished) == 1


async def test_a_compilation_ends_with_its_last_client_and_is_not_remembered_as_refused(slow, client):
    body = constrained("slow")
    async with connection(client, posted(CHATS, body)):
        await until(lambda: slow.running)
    await until(lambda: not slow.running)
    assert not slow.finished
    slow.release.set()
    assert (await client.post(CHATS, body)).status == 200


async def test_a_slow_validation_leaves_the_event_loop_free(fake, proxy, monkeypatch):
    finished_in = []

    def find_fault(plan, reply, usual=retries.validate_reply):
        fault = usual(plan, reply)
        finished_in.append(threading.current_thread())
        return fault

    monkeypatch.setattr(retries, "validate_reply", find_fault)
    upstream = fake("vllm")
    client = await proxy(upstream, json={"retries": 0})
    text = json.dumps("a" * 5000 + "b")
    upstream.script(Answer(body={"choices": [{"text": text, "finish_reason": "stop"}], "usage": USAGE}))
    reply = await client.post(CHATS, CHAT | {"json_schema": {"type": "string", "pattern": r"^(a+)+\1$"}})
    assert (reply.status, "too long to check" in reply.text) == (422, True)
    assert len(finished_in) == 1
    assert finished_in != [threading.current_thread()]


async def test_a_finished_choice_frees_its_prompt_without_the_garbage_collector(fake, proxy):
    client = await proxy(fake("vllm"))
    await client.gateway.probed()

    def plans():
        return sum(type(each) is Plan for each in gc.get_objects())

    gc.disable()
    try:
        before = plans()
        assert (await client.post(COMPLETIONS, {"prompt": ["a"] * 20})).status == 200
        assert plans() - before < 3
    finally:
        gc.enable()


def test_the_automata_of_all_of_a_requests_schemas_count_together():
    cache, built = Cache(weight=1_000_000), []

    def build_all(count):
        for number in range(count):
            built.append(cache.get(schemas.build_schema, costly.keyed(number), False, False))

    with pytest.raises(schemas.SchemaError, match="too much memory"):
        cache.get(build_all, 100)
    assert len(built) <= 2


def test_only_values_outside_strings_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(complexity, "MAX_VALUES", 100)
    for chunk in range(1, 12):
        monkeypatch.setattr(complexity, "_CHUNK_BYTES", chunk)
        strings = ['\\",[{:' * 30, "\\", "\\\\", '"']
        complexity.check_values(json.dumps([*strings, *range(87)]).encode())
        with pytest.raises(BadRequest, match="more than 100 JSON values"):
            complexity.check_values(json.dumps([*strings, *range(88)]).encode())


@pytest.mark.skipif(sys.platform != "linux", reason="caps and reads another process's memory")
@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.timeout(120)
async def test_costly_requests_stay_within_a_cap_on_memory_and_time(stack, proxy_process):
    client = await proxy_process(stack.enter_context(canned("vllm")), fim_format="{prefix}|{suffix}")
    pid = client.process.pid
    resource.prlimit(pid, resource.RLIMIT_DATA, (1000 * MB, 1000 * MB))
    resource.prlimit(pid, resource.RLIMIT_CPU, (40, 40))
    explain = "/chatshim/explain"
    for path, body, status in [
        (explain, costly.formatted(costly.letters(100)), 200),
        *((explain, costly.formatted(costly.letters(2)), 200) for _ in range(40)),
        (CHATS, costly.with_tools(map(costly.keyed, range(40))), 200),
        (COMPLETIONS, costly.batch(suffix="x" * 4 * MB), 400),
        (COMPLETIONS, costly.batch(suffix="x" * 400_000), 200),
        (explain, costly.batch(suffix="x" * 400_000), 400),
        (CHATS, costly.saying("x" * 10 * MB, n=32), 200),
        (CHATS, costly.saying("x" * 10 * MB, n=1024), 400),
    ]:
        data = costly.fresh(json.dumps(body | {"model": "m"}).encode())
        reply = await client.post(path, data)
        assert reply.status == status, reply.text[:300]
        assert peak_memory(pid) < 300 * MB + 10 * len(data)
