"""Real servers load our grammars. The whole corpus takes minutes: set CHATSHIM_WHOLE_CORPUS=1 for it."""

import json
import os
import urllib.request

import pytest

from chatshim.grammar import Grammar, compile_gbnf, compile_lark, compile_regex, compile_schema
from chatshim.grammar.ir.nodes import repeat, sequence, text_without
from tests.grammar import corpus
from tests.grammar.oracle import judge
from tests.servers.model import MODEL

WHOLE = bool(os.environ.get("CHATSHIM_WHOLE_CORPUS"))

AWKWARD = {
    "long string": compile_schema({"type": "string", "minLength": 2500, "maxLength": 50_000}).grammar,
    "long array": compile_schema(
        {"type": "array", "maxItems": 3_000_000, "items": {"maxLength": 99}}
    ).grammar,
    "classes": compile_schema({"type": "string", "pattern": r"^(?:\d|[a\-z\]^]|\s){1,3000}$"}).grammar,
    "many keys": compile_schema({"properties": {f"k_{n}": {"maxLength": 9} for n in range(300)}}).grammar,
    "empty loop": compile_regex("(a*|b?)*(c?){2,5}d").grammar,
    "nested counts": compile_gbnf('root ::= ("\\"" a_b{0,100} "\\","){1,1500}\na_b ::= [a-z]').grammar,
    "left recursion": compile_lark('start: start "+" INT | INT\n%import common.INT').grammar,
}


def generate(server, gbnf, tokens):
    body = {"model": MODEL, "prompt": "Say:", "max_tokens": tokens, "temperature": 0}
    body |= {"structured_outputs": {"grammar": gbnf}} if server.kind == "vllm" else {"grammar": gbnf}
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(f"{server.url}/v1/completions", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=300) as reply:
        return json.load(reply)["choices"][0]["text"]


def loads(server, gbnf):
    """A server that drops a grammar answers freely, so a marker is put in front of what it generates."""
    return generate(server, gbnf.replace("root ::= ", 'root ::= "~" ', 1), 1).startswith("~")


def test_the_probe_notices_a_dropped_grammar(llama):
    assert not loads(llama, 'root ::= "a"{0,5000}')


@pytest.mark.parametrize("name", AWKWARD)
def test_what_servers_drop_when_spelled_plainly_is_loaded(real_server, name):
    assert loads(real_server, AWKWARD[name].gbnf)


def test_escapes_mean_the_same_on_every_server(real_server):
    classes = compile_regex(r"[\-][\]][\^][\\][^\x00-\xe8\xea-\u{10ffff}]").root
    grammar = Grammar(sequence('\x7fb"\\\té', classes, repeat("ab", 3, 3)))
    assert generate(real_server, grammar.gbnf, 40) == '\x7fb"\\\té-]^\\éababab'


def test_the_corpus_is_loaded(real_server):
    every = (11 if WHOLE else 110) if real_server.kind == "vllm" else (1 if WHOLE else 11)
    pairs = corpus.compiled(every)
    assert [row["name"] for row, schema in pairs if not loads(real_server, schema.grammar.gbnf)] == []


@pytest.mark.vllm
def test_xgrammar_counts_exactly_across_blocks():
    bounds = [(0, 256), (3, 257), (299, 300), (1000, 2345)]
    cases, expected = [], []
    for low, high in bounds:
        counts = [count for count in (low - 1, low, low + 1, (low + high) // 2, high, high + 1) if count >= 0]
        for kind, noun, unit in (
            ("string", "Length", "\n"),
            ("string", "Length", "é"),
            ("array", "Items", [1]),
        ):
            schema = compile_schema({"type": kind, f"min{noun}": low, f"max{noun}": high})
            cases.append((schema.grammar.gbnf, [json.dumps(unit * count) for count in counts]))
            expected.append([low <= count <= high for count in counts])
    cases.append((Grammar(text_without("</a>")).gbnf, ["é<</a</a", "</a>x", "<</a>"]))
    assert judge(cases) == [*expected, [True, False, False]]


@pytest.mark.vllm
def test_xgrammar_agrees_with_the_corpus():
    total, pairs = len(corpus.rows()), corpus.compiled()
    verdicts = judge([(s.grammar.gbnf, [text for text, _ in corpus.instances(row)]) for row, s in pairs])
    right, leaks = 0, set()
    for (row, schema), accepted in zip(pairs, verdicts, strict=True):
        judged = list(zip(corpus.instances(row), accepted, strict=True))
        right += all(valid == verdict for (_, valid), verdict in judged)
        passed = [text for (text, valid), verdict in judged if verdict and not valid]
        if passed and (not schema.relaxed or not all(map(schema.find_error, passed))):
            leaks.add(row["name"])
    assert len(pairs) >= 0.99 * total
    assert right >= 0.94 * total
    assert not leaks
