"""A chat's CPU with `--record`, as a multiple of that without; and its memory after many 10 MB chats."""

import contextlib

import msgspec
import uvloop

from bench import cases, peers, report
from bench.interfaces import multiple
from bench.load import post, resident_mb, session
from bench.overhead import TITLES
from bench.upstream import canned

LARGE_CHATS = 100


async def resident_after_large_chats(server):
    body = msgspec.json.encode(cases.chat(10_000_000))
    async with session() as client:
        for _ in range(LARGE_CHATS):
            await post(client, server.url + cases.CHAT, body)
    return resident_mb(server.pid)


async def measure(recording, plain):
    columns = cases.columns("chat").items()
    ratios = [await multiple(column, (recording, case), (plain, case)) for column, case in columns]
    memory = [await resident_after_large_chats(server) for server in (recording, plain)]
    return [*(f"{ratio:.2f}" for ratio in ratios), "{:.0f}, against {:.0f}".format(*memory)]


def main():
    rows = []
    for workers in (1, 2):
        with contextlib.ExitStack() as running:
            upstream = running.enter_context(canned("vllm"))
            flags = "--workers", str(workers)
            recording = running.enter_context(peers.chatshim(upstream, *flags, "--record"))
            plain = running.enter_context(peers.chatshim(upstream, *flags))
            rows.append([str(workers), *uvloop.run(measure(recording, plain))])
    report.table(["Workers", *TITLES.values(), "Resident, MB"], rows)
