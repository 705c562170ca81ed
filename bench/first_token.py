"""Time to the first token on real llama.cpp with a warm cache: its own chat route, and through chatshim."""

import statistics
import time

import uvloop

from bench import cases, peers, report
from bench.load import session
from tests.corpus import SHARED
from tests.servers.llama import llama_server

TEMPLATE = SHARED / "data/chat-templates/qwen-3.5.jinja"
ROUNDS = 30
TURNS = [{"role": ("user", "assistant")[turn % 2], "content": cases.text(60)} for turn in range(41)]
CHATS = {
    "Short chat": {"messages": TURNS[:1]},
    "41 turns, 10 tools": {"messages": TURNS, "tools": cases.TOOLS},
}


async def first_token_milliseconds(client, url, body):
    start, first = time.perf_counter(), None
    async with client.post(
        url + cases.CHAT, json=body | {"stream": True, "max_tokens": 4, "temperature": 0}
    ) as reply:
        reply.raise_for_status()
        async for line in reply.content:
            said = line.partition(b'content":"')[2]
            if first is None and said and not said.startswith(b'"'):
                first = time.perf_counter()
    return (first - start) * 1000


async def measure(routes):
    rows = []
    async with session(reuse=False) as client:
        for name, body in CHATS.items():
            times = {route: [] for route in routes}
            for _ in range(ROUNDS):
                for route, url in routes.items():
                    await first_token_milliseconds(client, url, body)  # Warms the cache.
                    times[route].append(await first_token_milliseconds(client, url, body))
            own, proxied = map(statistics.median, times.values())
            rows.append([name, f"{own:.1f}", f"{proxied:.1f}", f"{proxied / own:.2f}"])
    report.table(["First token, ms", *routes, "Ratio"], rows)


def main():
    if not TEMPLATE.exists():
        raise SystemExit(f"This needs Qwen 3.5's chat template, at {TEMPLATE}.")
    with (
        llama_server(template=TEMPLATE.read_text(encoding="utf-8"), context=8192, slots=1) as server,
        peers.chatshim(server) as proxy,
    ):
        uvloop.run(measure({"Its chat route": server.url, "Through chatshim": proxy.url}))
