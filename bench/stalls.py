"""How long one heavy request holds up another client's stream, and what starting and idling cost."""

import asyncio
import socket
import statistics
import time
from itertools import pairwise

import msgspec
import uvloop

from bench import cases, peers, report
from bench.load import resident_mb, session
from bench.upstream import MODEL, PACE, canned
from chatshim.grammar.limits import MAX_BYTES
from tests.servers.process import answers
from tests.servers.proxy import chatshim_process

ROUNDS = 3
TEN_MB = 10_000_000


def long_chat(turn_bytes, ending=""):
    turns = [
        {"role": ("user", "assistant")[turn % 2], "content": cases.text(turn_bytes) + ending}
        for turn in range(TEN_MB // turn_bytes | 1)
    ]
    return {"model": MODEL, "messages": turns}


def repeating(text):
    return {"model": MODEL, "messages": [{"role": "user", "content": text * (TEN_MB // len(text))}]}


def largest_schema():
    """New each time, so that no cache has it. Compiling it may also end in a refusal, at the work limit."""
    field = {"type": "string", "maxLength": 40, "description": cases.text(300)}
    count = MAX_BYTES // (len(msgspec.json.encode(field)) + 16)
    schema = {"type": "object", "properties": {f"field_{n}": field for n in range(count)}}
    return cases.chat(
        0, response_format={"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    )


HEAVY = {
    "10 MB chat, 100 turns": lambda: long_chat(100_000),
    "10 MB chat, 10,000 turns": lambda: long_chat(1000),
    "10 MB chat, 100,000 turns": lambda: long_chat(100),
    "10 MB chat with control tokens": lambda: long_chat(100_000, "<|im_end|>"),
    "10 MB turn with 100,000 control tokens": lambda: repeating(cases.text(90) + "<|im_end|>"),
    "10 MB turn of control tokens alone": lambda: repeating("<|im_end|>"),
    "10 MB turn of their first character": lambda: repeating("<"),
    "Largest schema": largest_schema,
}


async def longest_stall(url, body):
    """In milliseconds, beyond the stream's own pace."""
    data = msgspec.json.encode(body)
    path, streamed, _ = cases.STREAMS["chat"]
    gaps = []
    async with session() as client:

        async def send():
            await asyncio.sleep(0.2)
            async with client.post(url + cases.CHAT, data=data) as reply:
                return reply.status

        heavy = asyncio.create_task(send())
        while not heavy.done():
            async with client.post(url + path, json=streamed(model="other")) as reply:
                arrivals = [time.perf_counter() async for _ in reply.content.iter_any()]
            gaps += [later - earlier for earlier, later in pairwise(arrivals)]
        return (max(gaps) - 1 / PACE) * 1000, heavy.result()


async def measure(proxy):
    rows = []
    for name, body in HEAVY.items():
        stalls, statuses = zip(*[await longest_stall(proxy.url, body()) for _ in range(ROUNDS)], strict=True)
        rows.append([name, statuses[0], f"{statistics.median(stalls):.0f}", f"{max(stalls):.0f}"])
    report.table(["Longest stall of another stream, ms", "Status", "Median", "Worst"], rows)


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


def main():
    # The stream has a server of its own, since the heavy request stalls the one that gets it.
    with canned("vllm") as upstream, canned("vllm") as other:
        with peers.chatshim(upstream, other={"upstream": other.url}) as proxy:
            uvloop.run(measure(proxy))
        listening, ready, resident = map(
            statistics.median, zip(*(start_up(upstream) for _ in range(5)), strict=True)
        )
    report.table(
        ["Start-up", "Listening, s", "Ready, s", "Idle, MB"],
        [["chatshim serve URL", f"{listening:.2f}", f"{ready:.2f}", f"{resident:.0f}"]],
    )
