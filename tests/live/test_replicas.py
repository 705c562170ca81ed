"""Two real llama.cpp servers under load, as replicas or as a fallback, through a kill and through reloads."""

import asyncio
import contextlib
import itertools
import os
import signal

import yaml

from tests.server.wire import CHATS, total, until
from tests.servers.llama import llama_server
from tests.servers.proxy import Client, chatshim_process, config_for

CLIENTS = 4


@contextlib.asynccontextmanager
async def load(client):
    """Yields a growing list of (streamed, reply), from clients that never pause."""
    outcomes, numbers, ended = [], itertools.count(), asyncio.Event()

    async def work(stream):
        while not ended.is_set():
            messages = [{"role": "user", "content": f"Count on from {next(numbers)}."}]
            body = {"messages": messages, "max_tokens": 3, "stream": stream}
            outcomes.append((stream, await client.post(CHATS, body)))

    async with asyncio.TaskGroup() as group:
        for number in range(CLIENTS):
            group.create_task(work(stream=number % 2 == 0))
        yield outcomes
        ended.set()


def failures(outcomes):
    return [(stream, reply) for stream, reply in outcomes if reply.status != 200 or '"error"' in reply.text]


async def test_killing_a_replica_fails_no_request_that_had_not_begun(llama, proxy_process):
    with llama_server() as doomed:
        # With no health checks, it is the requests that must find out.
        client = await proxy_process([llama, doomed], config={"limits": {"health_seconds": 3600}})
        async with load(client) as outcomes:
            await until(lambda: len(outcomes) >= 12, 300)
            os.kill(doomed.pid, signal.SIGKILL)
            await until(lambda: len(outcomes) >= 36, 300)

    assert len(failures(outcomes)) <= CLIENTS // 2
    for stream, reply in failures(outcomes):
        assert (stream, reply.status) == (True, 200)
        assert "choices" in reply.events[0] and reply.events[-1]["error"]["code"] == "upstream_error"
    counted = (await client.get("/chatshim/metrics")).text
    assert total(counted, "chatshim_retries_total", cause="failover") >= 1
    assert [total(counted, "chatshim_upstream_up", upstream=each.url) for each in (llama, doomed)] == [1, 0]


async def test_killing_a_models_server_fails_no_request_that_can_fall_back(llama, proxy_process):
    with llama_server() as doomed:
        models = {"m": {"upstream": doomed.url, "fallback": "spare"}, "spare": {"upstream": llama.url}}
        client = await proxy_process(config={"models": models, "limits": {"health_seconds": 3600}})
        async with load(client) as outcomes:
            await until(lambda: any('"model":"m"' in reply.text for _, reply in outcomes[11:]), 300)
            os.kill(doomed.pid, signal.SIGKILL)
            goal = len(outcomes) + 24
            await until(lambda: len(outcomes) >= goal, 300)

    assert len(failures(outcomes)) <= CLIENTS // 2
    for stream, reply in failures(outcomes):
        assert (stream, reply.status) == (True, 200)
        assert "choices" in reply.events[0] and reply.events[-1]["error"]["code"] == "upstream_error"
    assert '"model":"spare"' in outcomes[-1][1].text


async def test_fifty_reloads_fail_no_request(llama, stack, tmp_path):
    def configure(number):
        """Every tenth edit changes the model's own settings, so that it is probed again."""
        top = {"limits": {"choices": 100 + number}}
        config = config_for([llama, second], defaults={"seed": number // 10}, config=top)
        (tmp_path / "new").write_text(yaml.safe_dump(config))
        (tmp_path / "new").replace(path)

    async def is_in_force(number):
        return f"the most is {100 + number}" in (await client.post("/v1/completions", {"n": 1000})).text

    path, second = tmp_path / "config.yaml", stack.enter_context(llama_server())
    configure(0)
    process = stack.enter_context(chatshim_process("--config", path))
    client = await stack.enter_async_context(Client(process.url))
    async with load(client) as outcomes, asyncio.timeout(500):
        for number in range(1, 51):
            configure(number)
            os.kill(process.pid, signal.SIGHUP)
            while not await is_in_force(number):
                await asyncio.sleep(0.05)
    assert len(outcomes) > CLIENTS
    assert not failures(outcomes)
