"""CPU and latency per request and per token, beside other proxies, in front of a canned vLLM."""

import contextlib
import statistics
from collections import defaultdict

import uvloop

from bench import cases, peers, report
from bench.load import cpu_microseconds, latency_milliseconds, resident_mb
from bench.upstream import canned

ROUNDS = 5
TITLES = {"small": "Small chat", "130 kB": "130 kB chat", "token": "Streamed token"}
SHARES = {"LiteLLM": 0.05}
"""It gets fewer requests, and ten streams, which is as many as it can keep at their pace."""


async def medians(jobs, rounds=ROUNDS):
    """Runs every job once to warm up, then in interleaved rounds. A job is (server, case, share)."""
    samples = defaultdict(list)
    for number in range(rounds + 1):
        for key, (server, case, share) in jobs.items():
            samples[key].append(await cpu_microseconds(server, case, share if number else share / 5))
    return {key: statistics.median(values[1:]) for key, values in samples.items()}


async def measure(upstream, proxies):
    columns = cases.columns("chat")
    found = await medians(
        {
            (name, column): (server, case, SHARES.get(name, 1))
            for column, case in columns.items()
            for name, server in proxies.items()
        }
    )
    costs = {name: {column: found[name, column] for column in columns} for name in proxies}
    own = costs["chatshim"]
    rows = [
        [name, *(f"{cost:,.0f}" for cost in costs[name].values()), f"{resident_mb(server.pid):.0f}"]
        for name, server in proxies.items()
    ]
    rows += [
        [f"chatshim ÷ {name}", *(ratio(own[column] / costs[name][column]) for column in columns), ""]
        for name in proxies
        if name != "chatshim"
    ]
    report.table(["CPU, µs", *TITLES.values(), "Resident, MB"], rows)

    rows = []
    for name, server in {"direct": upstream, **proxies}.items():
        times = [
            await latency_milliseconds(server, columns[size], SHARES.get(name, 1)) for size in cases.SIZES
        ]
        rows.append([name, *(f"{time:.2f}" for pair in times for time in pair)])
    report.table(["Latency, ms", *(f"{size}, {p}" for size in cases.SIZES for p in ("p50", "p99"))], rows)
    return costs


def ratio(value):
    return f"{value:.2f}" if value > 0.25 else f"1/{1 / value:.0f}"


def main(plot=None):
    with contextlib.ExitStack() as running:
        upstream = running.enter_context(canned("vllm"))
        starts = {"chatshim": peers.chatshim, **peers.PEERS}
        proxies = {name: running.enter_context(start(upstream)) for name, start in starts.items()}
        costs = uvloop.run(measure(upstream, proxies))
    if plot:
        plot.write_text(report.plot(costs, TITLES), encoding="utf-8")
