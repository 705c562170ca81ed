"""Our CPU for a small chat, a 130 kB chat and a token, as a multiple of another commit's.

Run `python -m bench.regression [COMMIT]`. It exits with 1 if a multiple is above 1.15.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import uvloop

from bench import cases, peers, report
from bench.overhead import TITLES, interleaved, median_ratio
from bench.upstream import canned
from tests.servers.process import exit_on_signals

RELEASED = "bff817b"
MAX_RATIO = 1.15
ROUNDS = {"small": 15, "130 kB": 15, "token": 5}
SHARES = {"small": 0.15, "130 kB": 0.2, "token": 0.5}
"""Many short rounds, since the machine's speed changes less within each."""


@contextlib.contextmanager
def checked_out(commit):
    """Yields the command that runs that commit's chatshim, with the libraries of this environment."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "proxy"], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield ["env", f"PYTHONPATH={folder}/proxy", sys.executable, "-m", "chatshim"]


async def measure(ours, theirs, commit):
    rows, ratios = [], []
    for column, case in cases.columns("chat").items():
        jobs = {server.url: (server, case, SHARES[column]) for server in (ours, theirs)}
        costs = (await interleaved(jobs, ROUNDS[column])).values()
        ratios.append(median_ratio(*costs))
        rows.append([TITLES[column], *(f"{median(each):,.0f}" for each in costs), f"{ratios[-1]:.2f}"])
    report.table(["CPU, µs", "This tree", commit, "Ratio"], rows)
    return max(ratios)


def main(commit=RELEASED):
    with (
        checked_out(commit) as program,
        canned("vllm") as upstream,
        peers.chatshim(upstream) as ours,
        peers.chatshim(upstream, program=program) as theirs,
    ):
        return uvloop.run(measure(ours, theirs, commit)) > MAX_RATIO


if __name__ == "__main__":
    exit_on_signals()
    sys.exit(main(*sys.argv[1:]))
