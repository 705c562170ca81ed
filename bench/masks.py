"""What our grammars cost xgrammar, against those that it makes itself, on a vocabulary of 152,000 tokens.

Run `python -m bench.masks`. It exits with 1 if compiling takes more than twice as long at the median.
"""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from statistics import median

from bench.regexes import COUNT, FLAG, TEXT, TOOLS, record
from bench.report import table
from chatshim.grammar import Grammar, SchemaError, compile_schema
from chatshim.parsers.families import REASONING_FAMILIES, TOOL_FAMILIES
from chatshim.parsers.grammars import reply
from chatshim.parsers.syntax import OutputSyntax
from chatshim.request import Tool
from tests.grammar import corpus
from tests.servers.families import FAMILIES
from tests.servers.puppet import read_tokenizer_keys
from tests.servers.vllm import vllm_python

MAX_RATIO = 2
EVERY = 25
"""One schema in so many of the corpus is measured."""

TODO = record(["content", "status"], content=TEXT, status={"enum": ["pending", "in_progress", "completed"]})
AGENT_TOOLS = TOOLS | {
    "write_file": record(["path", "content"], path=TEXT, content=TEXT),
    "edit_file": record(["path", "old", "new"], path=TEXT, old=TEXT, new=TEXT, replace_all=FLAG),
    "bash": record(["command"], command=TEXT, timeout=COUNT, description=TEXT, background=FLAG),
    "glob": record(["pattern"], pattern=TEXT, path=TEXT),
    "grep": record(["pattern"], pattern=TEXT, path=TEXT, include=TEXT, context=COUNT, ignore_case=FLAG),
    "fetch": record(["url"], url=TEXT, format={"enum": ["text", "markdown", "html"]}, timeout=COUNT),
    "write_todos": record(["todos"], todos={"type": "array", "items": TODO}),
}
PROSE = "The tide table is missing, so I will write one for the harbour and then check it.\n"
FILE = {"path": "tides.py", "content": 'def high(port):\n    return TABLE[port]["high"] < 3\n' * 4}


def schema_cases():
    for row in corpus.rows()[::EVERY]:
        valid = [test["data"] for test in row["tests"] if test["valid"]]
        with suppress(SchemaError, IndexError):
            ours = compile_schema(row["schema"]).grammar.gbnf
            grammars = [("compile_grammar", ours), ("compile_json_schema", row["schema"])]
            yield json.dumps(valid[0], ensure_ascii=False, indent=2), grammars


def tools_case(family, start, style, end, arguments):
    """Text and then a call, under our grammar for `auto` and under xgrammar's structural tag."""
    tools = [Tool({"name": name, "parameters": schema}) for name, schema in AGENT_TOOLS.items()]
    options = {"required": False, "parallel": True, "answer": None, "extra_keys": False}
    node, _ = reply.answer_grammar(OutputSyntax(TOOL_FAMILIES[family]), tools, **options)
    ours = Grammar(reply.with_reasoning(REASONING_FAMILIES["think"], "possible", node)).gbnf
    tags = [
        {"begin": start % name, "content": {"type": style, "json_schema": schema}, "end": end}
        for name, schema in AGENT_TOOLS.items()
    ]
    own = {"type": "triggered_tags", "triggers": ["<tool_call>"], "tags": tags}
    grammars = [
        ("compile_grammar", ours),
        ("compile_structural_tag", {"type": "structural_tag", "format": own}),
    ]
    return PROSE + start % "write_file" + arguments + end, grammars


def groups():
    json_call = ('<tool_call>\n{"name": "%s", "arguments": ', "json_schema", "}\n</tool_call>")
    xml_call = ("<tool_call>\n<function=%s>\n", "qwen_xml_parameter", "</function>\n</tool_call>")
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in FILE.items())
    return {
        "Schemas": list(schema_cases()),
        "Ten tools, JSON calls": [tools_case("hermes", *json_call, json.dumps(FILE))],
        "Ten tools, XML calls": [tools_case("qwen-coder", *xml_call, parameters)],
    }


def timed(cases):
    tokens = read_tokenizer_keys(FAMILIES["qwen"].vocabulary_file)["tokens"][1]
    command = [vllm_python(), "-I", Path(__file__).with_name("xgrammar_timer.py")]
    job = json.dumps({"tokens": tokens, "cases": cases}).encode()
    return json.loads(subprocess.run(command, input=job, stdout=subprocess.PIPE, check=True).stdout)


def main():
    named = groups()
    results = iter(timed([case for cases in named.values() for case in cases]))
    rows, ratios = [], []
    for name, cases in named.items():
        pairs = [pair for _ in cases if (pair := next(results))]
        compiling, masking = ([(ours[at], own[at]) for ours, own in pairs] for at in (0, 1))
        row = [name, f"{len(pairs)} of {len(cases)}"]
        for times, scale in ((compiling, 1e3), (masking, 1e6)):
            row += [f"{median(ours for ours, _ in times) * scale:,.0f}"]
            row += [f"{median(ours / own for ours, own in times):.2f}"]
        rows.append(row)
        ratios += [ours / own for ours, own in compiling]
    table(["Medians", "Both accept", "Compile, ms", "÷ xgrammar's own", "Mask, µs", "÷ xgrammar's own"], rows)
    return median(ratios) > MAX_RATIO


if __name__ == "__main__":
    sys.exit(main())
