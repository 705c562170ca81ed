"""A response that a client was given as stored is there, and a sick store fails no generation."""

import asyncio
import contextlib
import os
import random
import signal

import aiohttp
import pytest

from tests.servers.process import free_port
from tests.servers.proxy import Client, chatshim_process
from tests.servers.valkey import connect, valkey_server

KILLS = 20


async def create(client, **body):
    reply = await client.post("/v1/responses", {"model": "m", "input": "One?", **body})
    assert reply.status == 200, reply.text
    return reply.events[-1]["response"] if body.get("stream") else reply.json


async def retrieve(client, response):
    return await client.get(f"/v1/responses/{response['id']}")


async def test_no_response_is_lost_to_sigkill_under_load(server, proxy, tmp_path):
    given, chance = [], random.Random(1)

    async def load(client, stream):
        with contextlib.suppress(aiohttp.ClientError):
            for _ in range(1000):
                given.append(await create(client, stream=stream))

    for _ in range(KILLS):
        with chatshim_process(server.url, env={"XDG_STATE_HOME": str(tmp_path)}) as chatshim:
            async with Client(chatshim.url) as client, asyncio.TaskGroup() as group:
                enough = len(given) + chance.randint(5, 20)
                for number in range(6):
                    group.create_task(load(client, stream=number % 2 == 0))
                while len(given) < enough:
                    await asyncio.sleep(0.001)
                os.kill(chatshim.pid, signal.SIGKILL)

    client = await proxy(server, config={"store": str(tmp_path / "chatshim")})
    assert all(response["store"] for response in given)
    assert [(await retrieve(client, response)).json for response in given] == given


async def test_workers_share_the_store(server, tmp_path):
    with chatshim_process(server.url, "--workers", "2", env={"XDG_STATE_HOME": str(tmp_path)}) as chatshim:
        async with Client(chatshim.url) as client:
            # Each request has a connection of its own, so both workers get some.
            responses = await asyncio.gather(*(create(client) for _ in range(30)))
            assert [(await retrieve(client, response)).json for response in responses] == responses


async def test_two_instances_carry_on_each_others_conversations(server, proxy, valkey):
    pods = [await proxy(server, config={"store": valkey.url}) for _ in range(2)]

    async def converse(topic):
        last = None
        for turn in range(6):
            response = await create(pods[turn % 2], input=f"{topic}-{turn}", previous_response_id=last)
            last = response["id"]

    await asyncio.gather(*(converse(topic) for topic in range(10)))
    for topic in range(10):
        [prompt] = [one.prompt for one in server.generations if f"{topic}-5" in one.prompt]
        assert all(f"{topic}-{turn}" in prompt for turn in range(6))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", ["no server", "no disk", "not a database"])
async def test_a_store_that_is_down_fails_no_generation(server, proxy, tmp_path, caplog, kind, stream):
    (tmp_path / "notes.txt").write_text("Tides at noon. " * 100)
    settings = {
        "no server": f"redis://:hunter2@127.0.0.1:{free_port()}",
        "no disk": "/dev/null/store.db",
        "not a database": str(tmp_path / "notes.txt"),
    }
    client = await proxy(server, config={"store": settings[kind]})
    response = await create(client, stream=stream)
    assert (response["status"], response["store"]) == ("completed", False)
    lookup = await retrieve(client, response)
    assert (lookup.status, lookup.json["error"]["code"]) == (503, "store_unavailable")
    assert "The store cannot be used" in caplog.text
    assert "hunter2" not in caplog.text


async def test_a_full_or_stalled_valkey_is_used_again_once_it_recovers(server, proxy):
    with valkey_server() as valkey, connect(valkey) as admin:
        client = await proxy(server, config={"store": valkey.url})
        earlier = await create(client)

        admin.config_set("maxmemory", 1)
        assert (await create(client))["store"] is False
        assert (await retrieve(client, earlier)).json == earlier
        admin.config_set("maxmemory", 0)

        os.kill(valkey.pid, signal.SIGSTOP)
        assert (await create(client))["store"] is False
        os.kill(valkey.pid, signal.SIGCONT)

        admin.client_kill_filter(_type="normal")
        assert (await create(client))["store"] is True
