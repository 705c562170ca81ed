"""Every interface on every adapter, as a multiple of a chat's CPU on vLLM, and at ten times the input."""

import contextlib
import itertools

import uvloop

from bench import cases, peers, report
from bench.overhead import TITLES, interleaved, median_ratio
from bench.upstream import ROUTES, canned

ROUNDS = {"small": 9, "130 kB": 7, "token": 3}
SHARES = {"small": 0.25, "130 kB": 0.2, "token": 1}
TENFOLD = "1.3 MB"


async def multiple(column, job, of):
    """Each side is a server and a case."""
    share = SHARES[column]
    return median_ratio(*(await interleaved({0: (*job, share), 1: (*of, share)}, ROUNDS[column])).values())


async def measure(proxies):
    chat, rows = cases.columns("chat"), []
    for (kind, server), interface in itertools.product(proxies.items(), cases.INTERFACES):
        own = cases.columns(interface)
        multiples = {
            column: f"{await multiple(column, (server, case), (proxies['vllm'], chat[column])):.2f}"
            for column, case in own.items()
        }
        tenfold = cases.sized(interface, 10 * cases.SIZES["130 kB"])
        growth = await multiple("130 kB", (server, tenfold), (server, own["130 kB"]))
        rows.append([f"{kind}: {interface}", *(multiples.get(one, "") for one in TITLES), f"{growth:.1f}"])
    report.table(["CPU ÷ chat on vLLM", "Small", "130 kB", "Token", f"{TENFOLD} ÷ 130 kB"], rows)


def main():
    with contextlib.ExitStack() as running:
        upstreams = {kind: running.enter_context(canned(kind)) for kind in ROUTES}
        proxies = {
            kind: running.enter_context(peers.chatshim(upstream, **cases.POLICIES))
            for kind, upstream in upstreams.items()
        }
        uvloop.run(measure(proxies))
