"""How long other clients' costliest requests delay a chat, what memory they take, and what starting costs."""

import asyncio
import multiprocessing
import resource
import socket
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import msgspec
import uvloop

from bench import cases, peers, report
from bench.costly import LOADS, MB, fresh, long_chat
from bench.load import post, resident_mb, session
from bench.upstream import canned
from tests.server.wire import peak_memory
from tests.servers.process import answers
from tests.servers.proxy import chatshim_process

SECONDS = 3
MEMORY_CAP = 4000 * MB
MOST_DELAY_MS = 250
FIM_FORMAT = "<pre>{prefix}<suf>{suffix}<mid>"


async def chat_times(url, body, seconds):
    """Sends one chat after another for so long, and returns the seconds that each took."""
    data, times, end = msgspec.json.encode(body | {"model": "other"}), [], time.monotonic() + seconds
    async with session() as client:
        while time.monotonic() < end:
            times.append(await post(client, url + cases.CHAT, data))
            await asyncio.sleep(0.02)
    return times


def time_chats(url, seconds):
    """Returns the times of plain chats and of 300 kB chats. It runs in a process of its own."""

    async def both():
        bodies = cases.chat(100), long_chat(300_000, 3000)
        return await asyncio.gather(*(chat_times(url, body, seconds) for body in bodies))

    return uvloop.run(both())


async def under_load(url, load, data, timer):
    """Returns the chats' times, and the statuses of the costly requests that ended meanwhile."""
    statuses = set()

    async def send(client):
        while True:
            async with client.post(url + load.path, data=fresh(data)) as reply:
                await reply.read()
                statuses.add(reply.status)

    async with session() as client, asyncio.TaskGroup() as group:
        senders = [group.create_task(send(client)) for _ in range(load.clients)]
        times = await asyncio.wrap_future(timer.submit(time_chats, url, SECONDS))
        for sender in senders:
            sender.cancel()
    return times, statuses


def measure(name, upstream, other, timer):
    """Each load gets a new worker, so that the peak of its memory is that load's."""
    load = LOADS[name]()
    data = msgspec.json.encode(load.body)
    models = {"canned": {"fim_format": FIM_FORMAT}, "other": {"upstream": other.url}}
    with peers.chatshim(upstream, **models) as proxy:
        resource.prlimit(proxy.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        usual = map(statistics.median, timer.submit(time_chats, proxy.url, 0.3).result())
        loaded, statuses = uvloop.run(under_load(proxy.url, load, data, timer))
        peak = peak_memory(proxy.pid) / MB
    delays = [(max(times) - median) * 1000 for times, median in zip(loaded, usual, strict=True)]
    allowed = 300 + 10 * load.clients * len(data) / MB
    holds = max(delays) < MOST_DELAY_MS and peak < allowed
    figures = [f"{figure:.0f}" for figure in (*delays, peak, allowed)]
    return [
        name,
        load.clients,
        ", ".join(map(str, sorted(statuses))) or "open",
        *figures,
        "yes" if holds else "NO",
    ]


def start_up(upstream):
    """Seconds until the port is open and until it is ready, and the megabytes resident then."""
    start = time.perf_counter()
    with chatshim_process(upstream.url, ready=None) as proxy:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", proxy.port)) == 0:
                    break
            time.sleep(0.005)
        listening = time.perf_counter() - start
        while not answers(proxy.url + "/chatshim/ready"):
            time.sleep(0.005)
        return listening, time.perf_counter() - start, resident_mb(proxy.pid)


def main(names=LOADS):
    # The timed chats have a server of their own, since a costly request stalls the one that gets it.
    with (
        canned("vllm") as upstream,
        canned("vllm") as other,
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as timer,
    ):
        head = ["Other clients send", "Clients", "Status", "Plain chat, ms", "300 kB chat, ms", "Peak, MB"]
        report.table(
            [*head, "Allowed, MB", "Holds"], [measure(name, upstream, other, timer) for name in names]
        )
        listening, ready, resident = map(
            statistics.median, zip(*(start_up(upstream) for _ in range(3)), strict=True)
        )
    report.table(
        ["Start-up", "Listening, s", "Ready, s", "Idle, MB"],
        [["chatshim serve URL", f"{listening:.2f}", f"{ready:.2f}", f"{resident:.0f}"]],
    )


if __name__ == "__main__":
    main([name for name in LOADS if any(word in name for word in sys.argv[1:])] or LOADS)
