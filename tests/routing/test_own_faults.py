"""A fault on chatshim's side is not blamed on the server, and a change on the server's side is noticed."""

import asyncio
import resource
from contextlib import contextmanager

import aiohttp
import pytest

from tests.server.wire import CHAT, CHATS, limits, until

PLAIN = "{% for m in messages %}<<{{ m.role }}>> {{ m.content }}\n{% endfor %}<<assistant>>"


async def check_now(client):
    replica = client.gateway.catalog.first.replicas[0]
    await asyncio.sleep(0.25)  # Checks are not repeated sooner.
    await replica.check()


@contextmanager
def no_file_to_spare():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_our_own_lack_of_files_does_not_mark_the_server_down(fake, proxy, host):
    upstream = fake("llama")
    client = await proxy(f"http://{host}:{upstream.port}", config=limits(health_seconds=3600))
    await client.gateway.probed()
    client.gateway.transport.single_use.connector.clear_dns_cache()
    (replica,) = client.gateway.catalog.first.replicas
    probed = replica.ready
    async with aiohttp.ClientSession(client.url) as session:
        await (await session.get("/chatshim/health")).read()
        with no_file_to_spare():
            reply = await session.post(CHATS, json=CHAT)
            error = (await reply.json())["error"]
            await check_now(client)
    assert (reply.status, error["code"], "open files" in error["message"]) == (503, "out_of_sockets", True)
    assert (replica.ready, replica.problem) == (probed, None)
    assert (await client.post(CHATS, CHAT)).status == 200


async def test_an_exception_in_the_probe_is_ours_and_is_logged_once(fake, proxy, monkeypatch, caplog):
    async def broken_probe(*_):
        raise ZeroDivisionError

    monkeypatch.setattr("chatshim.routing.replica.probe", broken_probe)
    client = await proxy(fake("llama"))
    message = (await client.post(CHATS, CHAT)).json["error"]["message"]
    assert "chatshim's own probe failed with ZeroDivisionError" in message
    await check_now(client)
    assert (caplog.text.count("Traceback"), "in broken_probe" in caplog.text) == (1, True)


@pytest.mark.parametrize(
    "template",
    [
        PLAIN.replace("<<assistant", "<<bot"),
        "{% if tools %}{{ tools | tojson }}{% endif %}" + PLAIN,
        "{% if messages[0].role != 'system' %}Be kind.{% endif %}" + PLAIN,
    ],
)
async def test_a_changed_vllm_template_is_noticed_though_the_server_was_never_down(fake, proxy, template):
    upstream = fake("vllm", template=PLAIN)
    client = await proxy(upstream, config=limits(health_seconds=3600))
    await client.gateway.probed()
    upstream.template = template
    await check_now(client)
    assert client.gateway.catalog.first.usable()[0].profile.model_info.template == template


async def test_a_template_that_tells_the_time_does_not_count_as_changed(fake, proxy):
    upstream = fake("vllm", template="{{ strftime_now('%H:%M:%S.%f') }} " + PLAIN)
    client = await proxy(upstream, config=limits(health_seconds=0.05))
    await until(lambda: len(upstream.requests_to("/health")) > 2)
    await client.gateway.probed()
    assert len(upstream.requests_to("/tokenizer_info")) == 1
