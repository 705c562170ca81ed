"""Metrics, request ids and the log."""

import asyncio
import json
import re

import pytest

from tests.server.wire import CHAT, CHATS, STREAM, bearer, connection, head, posted, sent, total, until
from tests.servers.script import GARBAGE, STALL, Error

SECRET = "zq-secret"


async def scrape(client):
    return (await client.get("/chatshim/metrics")).text


async def test_requests_tokens_rules_and_health_are_counted(fake, proxy):
    upstream = fake("vllm")
    client = await proxy(upstream)
    usage = (await client.post(CHATS, CHAT)).json["usage"]
    await client.post(CHATS, STREAM)
    counted = await scrape(client)
    assert total(counted, "chatshim_tokens_total", kind="prompt") == 2 * usage["prompt_tokens"]
    assert total(counted, "chatshim_tokens_total", kind="completion") == 2 * usage["completion_tokens"]
    assert total(counted, "chatshim_first_token_seconds_count", model="m") == 1
    assert total(counted, "chatshim_upstream_up", model="m", upstream=upstream.url) == 1

    rule = (
        (await client.post("/v1/completions", {"max_tokens": 9})).headers["x-chatshim-changes"].split(",")[0]
    )
    upstream.script("a", GARBAGE)
    await client.post(CHATS, STREAM)
    upstream.script("a", STALL)
    async with connection(client, posted(CHATS, STREAM)) as (reader, _):
        await reader.read(1)
    await until(lambda: not upstream.open_generations)
    upstream.stop()
    await client.post(CHATS, CHAT)

    counted = await scrape(client)
    for status, count in {"200": 2, "502": 1, "499": 1, "503": 1}.items():
        assert total(counted, "chatshim_requests_total", route=CHATS, model="m", status=status) == count
    assert total(counted, "chatshim_request_seconds_count", route=CHATS) == 5
    assert total(counted, "chatshim_rules_total", rule=rule) == 1
    assert total(counted, "chatshim_upstream_up") == 0


async def test_no_label_takes_a_clients_value(fake, proxy):
    client = await proxy(fake("vllm"))
    await client.post(CHATS, CHAT | {"model": SECRET, SECRET: 1})
    for path in (f"/{SECRET}", f"/v1/models/{SECRET}", f"/chatshim/{SECRET}", f"/x?model={SECRET}"):
        await client.get(path)
    counted = await scrape(client)
    assert (total(counted, "chatshim_requests_total"), SECRET in counted) == (5, False)


async def test_any_worker_reports_the_sum_over_all(fake, proxy_process):
    client = await proxy_process(fake("vllm"), flags=["--workers", "2"])
    await asyncio.gather(*(client.post(CHATS, CHAT) for _ in range(40)))

    async def sums():
        return {total(await scrape(client), "chatshim_requests_total", route=CHATS) for _ in range(12)}

    async with asyncio.timeout(30):
        while await sums() != {40}:
            await asyncio.sleep(0.1)


async def test_a_request_id_is_kept_if_plain_and_reaches_the_server(fake, proxy):
    upstream = fake("vllm")
    client = await proxy(upstream)
    for given, wanted in [("trace-1", "trace-1"), ("a b=c", "[0-9a-f]{16}"), ("x" * 129, "[0-9a-f]{16}")]:
        reply = await client.post(CHATS, CHAT, {"X-Request-Id": given})
        assert re.fullmatch(wanted, reply.headers["X-Request-Id"])
        assert upstream.generations[-1].request.headers["X-Request-Id"] == reply.headers["X-Request-Id"]


@pytest.mark.parametrize("log_format", ["text", "json"])
async def test_the_log_has_one_line_a_request_and_no_key_or_text(fake, proxy_process, log_format):
    upstream = fake("llama", api_key=f"{SECRET}-server")
    upstream.default = [SECRET]
    config = {"api_keys": [f"{SECRET}-own"], "log_format": log_format}
    client = await proxy_process(upstream, upstream_api_key=upstream.api_key, config=config)
    key = bearer(f"{SECRET}-own")
    chat = CHAT | {"model": SECRET, "messages": [{"role": "user", "content": SECRET}], "user": SECRET}
    await sent(client, head("/", f"Authorization: Bearer {SECRET}\0"))
    requests = [
        (CHATS, chat, key, [], 200),
        (CHATS, chat, bearer(f"{SECRET}-wrong"), [], 401),
        (CHATS, SECRET.encode(), key, [], 400),
        (CHATS, chat | {"temperature": SECRET}, key, [], 400),
        (f"/tokenize?key={SECRET}", {"content": SECRET}, key, [], 200),
        ("/a%20status=200%E2%80%A8", {}, key, [], 404),
        (CHATS, chat, key, [Error(SECRET, 500)], 502),
        (CHATS, chat, key, [Error(SECRET, 503)], 503),
    ]
    for number, (path, body, headers, steps, _) in enumerate(requests):
        upstream.scripts.extend([steps] if steps else [])
        await client.post(path, body, headers | {"X-Request-Id": f"request-{number}"})
    await until(lambda: f"request-{len(requests) - 1}" in client.process.log.read_text())

    log = client.process.log.read_text()
    assert SECRET not in log
    lines = [line for line in log.splitlines() if "request-" in line]
    if log_format == "json":
        statuses = [json.loads(line)["status"] for line in lines]
    else:
        statuses = [int(status) for line in lines for status in re.findall(r" status=(\d+)", line)]
    assert statuses == [status for *_, status in requests]


async def test_a_fault_of_chatshims_own_is_a_500_and_its_text_is_not_logged(fake, proxy, monkeypatch, caplog):
    async def fail(*_):
        raise KeyError(SECRET)

    client = await proxy(fake("vllm"))
    monkeypatch.setattr("chatshim.pipeline.run", fail)
    reply = await client.post(CHATS, CHAT)
    assert reply.status == 500
    assert reply.headers["X-Request-Id"] in caplog.text and "KeyError" in caplog.text
    assert SECRET not in caplog.text + reply.text
