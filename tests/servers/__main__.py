"""Run a real server in the foreground. Flags that are not listed here go to the server."""

import argparse
import signal
from functools import partial
from pathlib import Path

from tests.servers.gguf_file import gguf_file
from tests.servers.llama import LATEST, OLD, llama_server
from tests.servers.process import exit_on_signals
from tests.servers.vllm import vllm_server

SERVERS = {
    "llama": llama_server,
    "llama_latest": partial(llama_server, LATEST),
    "llama_old": partial(llama_server, OLD),
    "vllm": vllm_server,
}

parser = argparse.ArgumentParser(
    "python -m tests.servers", description=__doc__, argument_default=argparse.SUPPRESS, allow_abbrev=False
)
parser.add_argument("server", choices=SERVERS)
parser.add_argument("--port", type=int)
parser.add_argument("--context", type=int, help="tokens per slot")
parser.add_argument("--slots", type=int)
parser.add_argument("--api-key")
parser.add_argument("--add-bos", action="store_true", help="make the tokenizer add BOS")
parser.add_argument("--template", type=lambda path: Path(path).read_text("utf-8"), help="a Jinja file")
parser.add_argument("--no-template", dest="template", action="store_const", const=None)
parser.add_argument("--model", type=gguf_file, help="llama only: another SmolLM2, by its name on the Hub")
parser.add_argument("--router", nargs="+", metavar="NAME", help="llama only: route between these models")
known, flags = parser.parse_known_args()
options = vars(known)

exit_on_signals()
with SERVERS[options.pop("server")](**options, flags=flags) as server:
    print(f"{server.url} pid {server.pid} log {server.log}", flush=True)
    signal.pause()
