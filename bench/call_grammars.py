"""What the grammar of `constrain_calls` costs llama.cpp for free text, on a vocabulary of 152,000 tokens.

Run `python -m bench.call_grammars`. The model is a puppet, so the server's own work is mostly sampling.
"""

import json
import statistics
from pathlib import Path
from urllib.request import Request, urlopen

from bench.regexes import TOOLS
from bench.report import table
from chatshim.grammar import Grammar
from chatshim.parsers.families import REASONING_FAMILIES, TOOL_FAMILIES
from chatshim.parsers.grammars import reply
from chatshim.parsers.syntax import OutputSyntax
from chatshim.request import Tool
from tests.servers.families import FAMILIES
from tests.servers.puppet import puppet_server

TOKENS, ROUNDS = 200, 7


def call_grammar():
    tools = [Tool({"name": name, "parameters": schema}) for name, schema in TOOLS.items()]
    options = {"required": False, "parallel": True, "answer": None, "extra_keys": False}
    node, _ = reply.answer_grammar(OutputSyntax(TOOL_FAMILIES["hermes"]), tools, **options)
    return Grammar(reply.with_reasoning(REASONING_FAMILIES["think"], "possible", node)).gbnf


def cpu_seconds(pid):
    return (
        sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def seconds_per_token(server, **fields):
    body = {"prompt": "Go:", "n_predict": TOKENS, "temperature": 0, **fields}
    start = cpu_seconds(server.pid)
    with urlopen(Request(f"{server.url}/completion", json.dumps(body).encode())) as reply:
        assert json.load(reply)["tokens_predicted"] == TOKENS
    return (cpu_seconds(server.pid) - start) / TOKENS


def main():
    grammar = call_grammar()
    with puppet_server(FAMILIES["qwen"], [[" water", " water"]]) as server:
        rounds = [
            (seconds_per_token(server), seconds_per_token(server, grammar=grammar)) for _ in range(ROUNDS)
        ]
    free, held = map(statistics.median, zip(*rounds, strict=True))
    rate = statistics.median(alone / constrained for alone, constrained in rounds)
    table(
        ["Server's CPU per token, alone", "With the grammar", "Rate"],
        [[f"{free * 1e6:.0f} µs", f"{held * 1e6:.0f} µs", f"{rate:.1%}"]],
    )


if __name__ == "__main__":
    main()
