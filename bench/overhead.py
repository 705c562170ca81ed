"""CPU and latency per request and per token, beside other proxies, in front of a canned vLLM."""

import contextlib
import operator
import statistics
from collections import defaultdict

import uvloop

from bench import cases, peers, report
from bench.load import cpu_microseconds, latency_milliseconds, resident_mb
from bench.upstream import canned

ROUNDS = 9
TITLES = {"small": "Small chat", "130 kB": "130 kB chat", "token": "Streamed token"}
SHARES = {"LiteLLM": 0.05}
"""It gets fewer requests, and ten streams, which is as many as it can keep at their pace."""


async def interleaved(jobs, rounds):
    """Each job's cost in each round, after one to warm up. A job is (server, case, share)."""
    samples = defaultdict(list)
    for number in range(rounds + 1):
        for key, (server, case, share) in jobs.items():
            samples[key].append(await cpu_microseconds(server, case, share if number else share / 5))
    return {key: values[1:] for key, values in samples.items()}


def median_ratio(costs, others):
    """Round by round, so that a change in the machine's speed cancels out."""
    return statistics.median(map(operator.truediv, costs, others))


async def measure(upstream, proxies):
    columns = cases.columns("chat")
    found = {
        column: await interleaved(
            {name: (server, case, SHARES.get(name, 1)) for name, server in proxies.items()}, ROUNDS
        )
        for column, case in columns.items()
    }
    costs = {name: {column: statistics.median(found[column][name]) for column in columns} for name in proxies}
    rows = [
        [name, *(f"{cost:,.0f}" for cost in costs[name].values()), f"{resident_mb(server.pid):.0f}"]
        for name, server in proxies.items()
    ]
    pairs = [*(("chatshim", name) for name in peers.PEERS), ("bare aiohttp", "LiteLLM")]
    rows += [
        [f"{one} ÷ {other}", *(ratio(median_ratio(of[one], of[other])) for of in found.values()), ""]
        for one, other in pairs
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
