"""Sending load to a process, and reading what that cost it."""

import asyncio
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from bench.peers import KEY
from bench.upstream import PACED_TOKENS

CONCURRENCY = 16
STREAMS = 100


def family(pid):
    """A process and all its descendants."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [
        pid,
        *(each for path in lists for child in path.read_text().split() for each in family(int(child))),
    ]


def cpu_seconds(pid):
    """User and system time of all threads, from Linux's clock for each process."""
    return sum(time.clock_gettime(~member << 3 | 2) for member in family(pid))


def resident_mb(pid):
    statuses = (Path(f"/proc/{member}/status").read_text() for member in family(pid))
    return sum(int(status.partition("VmRSS:")[2].split()[0]) for status in statuses) / 1024


def session(reuse=True):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
    connector = aiohttp.TCPConnector(limit=0, force_close=not reuse)
    return aiohttp.ClientSession(
        connector=connector, headers=headers, timeout=aiohttp.ClientTimeout(total=300)
    )


async def post(client, url, data, expected=b""):
    """Returns the seconds it took. A reply that lacks what is expected ends the run."""
    start = time.perf_counter()
    async with client.post(url, data=data) as response:
        reply = await response.read()
    if response.status != 200 or expected not in reply:
        raise RuntimeError(f"{url} answered {response.status}: {reply[:500]!r}")
    return time.perf_counter() - start


@dataclass(frozen=True)
class Case:
    """`body()` gives a different body each time."""

    path: str
    body: object
    expected: bytes = b"noon"
    count: int = 2000
    is_stream: bool = False


async def _send(server, case, count, concurrency):
    bodies = [msgspec.json.encode(case.body()) for _ in range(count + concurrency)]
    times = []

    async def work(client):
        while bodies:
            times.append(await post(client, server.url + case.path, bodies.pop(), case.expected))

    async with session() as client:
        # Connections are opened before the clock starts.
        await asyncio.gather(
            *(post(client, server.url + case.path, bodies.pop()) for _ in range(concurrency))
        )
        before = cpu_seconds(server.pid)
        await asyncio.gather(*(work(client) for _ in range(concurrency)))
        return cpu_seconds(server.pid) - before, times


async def _per_token(server, case, streams):
    """From when every stream has begun until one nears its end, so that no request's own cost counts."""
    counts = [0] * streams
    marks = []

    async def read(client, number):
        reply = b""
        async with client.post(server.url + case.path, json=case.body()) as response:
            async for part in response.content.iter_any():
                reply += part
                counts[number] += part.count(b"data:")
                if (not marks and min(counts) > 5) or (len(marks) == 1 and counts[number] > PACED_TOKENS - 5):
                    marks.append((cpu_seconds(server.pid), sum(counts)))
        if case.expected not in reply or counts[number] < PACED_TOKENS:
            raise RuntimeError(f"{server.url} answered {response.status}: {reply[:500]!r}")

    async with session() as client:
        await asyncio.gather(*(read(client, number) for number in range(streams)))
    (start, before), (end, after) = marks
    return (end - start) / (after - before)


async def cpu_microseconds(server, case, share=1.0):
    """Per request or, for a stream, per token. `share` shortens the run, for a proxy that is slow."""
    if case.is_stream:
        return await _per_token(server, case, max(int(STREAMS * share), 10)) * 1e6
    count = max(int(case.count * share), CONCURRENCY)
    return (await _send(server, case, count, CONCURRENCY))[0] / count * 1e6


async def latency_milliseconds(server, case, share=1.0):
    """The median and the 99th percentile, one request at a time."""
    _, times = await _send(server, case, max(int(case.count * share / 2), 100), 1)
    return statistics.median(times) * 1000, statistics.quantiles(times, n=100)[98] * 1000
