"""Requests, raw connections and waits for the tests of the HTTP side."""

import asyncio
import contextlib
import json
import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

CHATS = "/v1/chat/completions"
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Name a river."}], "max_tokens": 100}
STREAM = CHAT | {"stream": True}


def limits(**values):
    return {"limits": values}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


def head(path, *headers, method="POST"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: chatshim", *headers, "", ""]).encode("latin-1")


def posted(path, body, *headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head(path, "Content-Type: application/json", f"Content-Length: {len(data)}", *headers) + data


@contextlib.asynccontextmanager
async def connection(server, data=b""):
    """Sends bytes that no client library would, and hangs up at the end of the block."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(server.url).port)
    try:
        writer.write(data)
        yield reader, writer
    finally:
        writer.transport.abort()


async def read_reply(reader):
    """The status and body of a reply that states its length."""
    lines = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: (\d+)", lines)
    return int(lines.split()[1]), await reader.readexactly(int(length[1]) if length else 0)


async def sent(server, data):
    async with connection(server, data) as (reader, _):
        return await read_reply(reader)


def holdings():
    """How many tasks and open files this process has."""
    return len(asyncio.all_tasks()), len(list(Path("/dev/fd").iterdir()))


@contextlib.asynccontextmanager
async def nothing_left_behind(upstream):
    tasks, files = holdings()
    yield
    await until(lambda: upstream.open_generations == 0)
    await until(lambda: holdings()[0] <= tasks and holdings()[1] <= files)


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def total(exposition, name, **labels):
    """The sum of a metric's samples that have those labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
