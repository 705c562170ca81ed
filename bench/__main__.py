"""The speed figures of docs/benchmarks.md. They need Linux and an otherwise idle machine."""

import argparse
from functools import partial
from pathlib import Path

from bench import first_token, interfaces, overhead, recording, stalls
from tests.servers.process import exit_on_signals

PARTS = {
    "overhead": overhead,
    "interfaces": interfaces,
    "stalls": stalls,
    "first-token": first_token,
    "recording": recording,
}

parser = argparse.ArgumentParser("python -m bench", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
parser.add_argument("--plot", type=Path, help="write the plot of the overhead to this SVG file")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()}")

exit_on_signals()
for name in options.parts or PARTS:
    part = PARTS[name]
    print(part.__doc__, end="\n\n", flush=True)
    (partial(part.main, options.plot) if part is overhead else part.main)()
