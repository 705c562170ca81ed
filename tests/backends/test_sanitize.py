"""What the crash screens let through to a server."""

import json

import pytest

from chatshim.backends.llamacpp import sanitize as llama
from chatshim.backends.tgi import sanitize as tgi
from chatshim.errors import BadRequest
from chatshim.grammar import compile_schema
from tests.parsers.answers import as_tool, record

INTEGER = {"type": "integer"}
GRAMMAR = {"grammar": 'root ::= "a"'}
CHAIN = record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]})


def with_tool(**schema):
    return {"tools": [as_tool("f", record(pattern=schema))]}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"json_schema": INTEGER | {"minimum": 2, "maximum": 1}}, "json_schema"),
        ({"grammar": '%llguidance {}\nstart: "a"'}, "grammar"),
        ({"grammar": "root ::= missing"}, "grammar"),
        ({"grammar": 'start ::= "a"'}, "grammar"),
        ({"grammar": 7}, "grammar"),
        (GRAMMAR | {"grammar_lazy": True}, "grammar_lazy"),
        (with_tool(**INTEGER, minimum=2, maximum=1), "tools"),
        (with_tool(**INTEGER, exclusiveMinimum=-1.5, exclusiveMaximum=0.6), "tools"),
        (with_tool(type="string", minLength=2, maxLength=1), "tools"),
    ],
)
def test_llama_cpp_is_spared(body, param):
    with pytest.raises(BadRequest) as refusal:
        llama.sanitize_request(body)
    assert refusal.value.param == param


@pytest.mark.parametrize(
    "keyword",
    [
        *({"pattern": one} for one in ("^(?:a)$", r"^\d$", "a", "^*$", "^a{3,1}$", "^a{9999}$", "^[z-a]$")),
        {"maxLength": 50000},
        {"minItems": -1},
        {"maximum": 9007199254740991},
        {"exclusiveMinimum": True},
    ],
)
def test_a_keyword_that_llama_cpp_cannot_read_is_only_described(keyword):
    body = with_tool(description="A code.", **keyword)
    assert [change.rule for change in llama.sanitize_request(body)] == ["crash-screen"]
    assert body == with_tool(description=f"A code. {json.dumps(keyword, separators=(',', ':'))}")


@pytest.mark.parametrize(
    "body",
    [
        {"ignore_eos": True, "logit_bias": [[2, False]], "grammar_lazy": True},
        with_tool(type="string", pattern="^[A-Z]{2}-[0-9]+$", maxLength=20),
        with_tool(type="number", exclusiveMinimum=0, exclusiveMaximum=1),
        with_tool(**INTEGER, minimum=1, maximum=1) | {"logit_bias": {"2": -100}},
    ],
)
def test_a_harmless_body_is_untouched(body):
    screened = json.loads(json.dumps(body))
    assert (llama.sanitize_request(screened), screened) == ([], body)


@pytest.mark.parametrize("biases", [[[2, False], [3, 1e39]], {"2": -1e39, "3": 101}])
def test_a_grammar_is_left_a_way_to_end(biases):
    body = GRAMMAR | {"ignore_eos": True, "logit_bias": biases}
    llama.defuse(body)
    assert (body["logit_bias"], "ignore_eos" in body) == ([[2, -100], [3, 100]], False)


def test_ignore_eos_beside_a_native_grammar_is_refused():
    with pytest.raises(BadRequest, match="ignore_eos"):
        llama.sanitize_request(GRAMMAR | {"ignore_eos": True})


def test_null_neither_lifts_a_schema_nor_makes_one():
    lifted, made = {"json_schema": INTEGER, "grammar": None}, {"json_schema": None}
    llama.sanitize_request(lifted), llama.sanitize_request(made)
    assert (lifted, made) == ({"grammar": compile_schema(INTEGER).grammar.gbnf}, {})


@pytest.mark.parametrize(
    "form",
    [
        {"type": "json", "value": CHAIN},
        {"type": "json", "value": json.dumps(CHAIN).replace("$", r"\u0024")},
        {"type": "json_schema", "value": {"schema": CHAIN}},
    ],
)
def test_tgi_gets_a_recursive_schema_as_a_regex(form):
    def body(grammar):
        request = {"response_format": grammar, "parameters": {"grammar": grammar}}
        return json.loads(json.dumps(request | {"instances": [request]}))

    tgi.sanitize_request(given := body(form))
    assert given == body({"type": "regex", "value": compile_schema(CHAIN).grammar.regex})


def test_tgi_is_spared_only_a_recursive_tool():
    assert (
        tgi.sanitize_request({"tools": [as_tool("f", record(a=INTEGER, b={"$ref": "#/properties/a"}))]}) == []
    )
    for schema in (CHAIN, record(a=record(b={"$ref": "#/properties/a"}))):
        with pytest.raises(BadRequest, match="recursive"):
            tgi.sanitize_request({"tools": [as_tool("f", schema)]})
