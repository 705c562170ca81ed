"""Every interface on every adapter, as a multiple of a chat's CPU on vLLM, and at ten times the input."""

import contextlib

import uvloop

from bench import cases, peers, report
from bench.overhead import TITLES, medians
from bench.upstream import ROUTES, canned

ROUNDS = 3
SHARE = 0.12
TENFOLD = "1.3 MB"


async def measure(proxies):
    jobs = {}
    for kind, server in proxies.items():
        for interface in cases.INTERFACES:
            columns = cases.columns(interface) | {TENFOLD: cases.sized(interface, 10 * cases.SIZES["130 kB"])}
            for column, case in columns.items():
                jobs[kind, interface, column] = (server, case, 1 if case.is_stream else SHARE)
    costs = await medians(jobs, ROUNDS)

    def cell(kind, interface, column):
        cost = costs.get((kind, interface, column))
        return f"{cost / costs['vllm', 'chat', column]:.2f}" if cost else ""

    rows = [
        [
            f"{kind}: {interface}",
            *(cell(kind, interface, column) for column in TITLES),
            f"{costs[kind, interface, TENFOLD] / costs[kind, interface, '130 kB']:.1f}",
        ]
        for kind in proxies
        for interface in cases.INTERFACES
    ]
    report.table(["CPU ÷ chat on vLLM", "Small", "130 kB", "Token", f"{TENFOLD} ÷ 130 kB"], rows)


def main():
    with contextlib.ExitStack() as running:
        upstreams = {kind: running.enter_context(canned(kind)) for kind in ROUTES}
        proxies = {
            kind: running.enter_context(peers.chatshim(upstream, **cases.POLICIES))
            for kind, upstream in upstreams.items()
        }
        uvloop.run(measure(proxies))
