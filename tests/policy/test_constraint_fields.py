"""Each way to ask for a constrained answer reaches each server as a grammar, or is refused."""

import json
import re

import pytest

from chatshim.grammar import compile_choice, compile_gbnf, compile_lark, compile_regex, compile_schema
from tests.parsers.answers import as_format, as_tool, ask, record

SCHEMA = record(k={"enum": ["zq"]})
DOCUMENT = '{"k": "zq"}'
GBNF, LARK = 'root ::= "z" [p-q]', 'start: "z" /[p-q]/'


def as_gbnf(text):
    return [{"grammar": text}, {"guided_grammar": text}, {"structured_outputs": {"grammar": text}}]


SPELLINGS = [
    (
        compile_schema(SCHEMA),
        DOCUMENT,
        [
            {"response_format": as_format(SCHEMA)},
            {"response_format": {"type": "json_object", "schema": SCHEMA}},
            {"response_format": {"type": "json_schema", "schema": SCHEMA}},
            {"response_format": as_format(SCHEMA) | {"type": "json_object"}},
            {"response_format": {"type": "json", "value": SCHEMA}},
            {"response_format": {"type": "json_object", "value": json.dumps(SCHEMA)}},
            {"response_format": {"type": "json_schema", "value": {"name": "r", "schema": SCHEMA}}},
            {"response_format": {"type": "json_schema", "value": SCHEMA}},
            {"json_schema": SCHEMA, "grammar": "", "response_format": {"type": "text"}},
            {"json_schema": {"name": "r", "schema": SCHEMA}},
            {"guided_json": json.dumps(SCHEMA), "response_format": {"type": "json_object"}},
            {"guided_json": SCHEMA, "structured_outputs": {"json": SCHEMA, "disable_fallback": True}},
            {"grammar": {"type": "json", "value": SCHEMA}},
        ],
    ),
    (
        compile_schema({"type": "object"}),
        DOCUMENT,
        [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}],
    ),
    (compile_schema({}), "7", [{"json_schema": {}}, {"structured_outputs": {"json": {}}}]),
    (
        compile_regex(r"z\w"),
        "zq",
        [
            {"guided_regex": r"z\w"},
            {"regex": r"z\w"},
            {"structured_outputs": {"regex": r"z\w"}},
            {"response_format": {"type": "regex", "value": r"z\w"}},
        ],
    ),
    (
        compile_choice(["zq", "no"]),
        "zq",
        [{"guided_choice": ["zq", "no"]}, {"structured_outputs": {"choice": ["zq", "no"]}}],
    ),
    (compile_gbnf(GBNF), "zq", [*as_gbnf(GBNF), {"ebnf": GBNF}]),
    (compile_lark(LARK), "zq", as_gbnf(LARK)),
]
ROUTES = {
    "chat": ({}, {}),
    "completion": ({}, {"prompt": "Say it:"}),
    "chats-as-chat": ({"chats_as": "chat"}, {}),
    "prompts-as-chat": ({"prompts_as": "chat"}, {"prompt": "Say it:"}),
}


def grammar_sent(server):
    body = server.generations[-1].request.body
    regex = body.get("parameters", {}).get("grammar") or body.get("response_format") or {}
    assert "json_schema" not in body
    return regex.get("value") or body.get("grammar") or body.get("structured_outputs", {}).get("grammar")


@pytest.mark.parametrize(("keys", "route"), ROUTES.values(), ids=ROUTES)
async def test_every_spelling_reaches_the_server_as_its_grammar(any_fake, proxy, keys, route):
    chatshim = await proxy(any_fake, **keys)
    for compiled, text, spellings in SPELLINGS:
        for spelling in spellings:
            any_fake.script(text)
            answer = await ask(chatshim, **route, **spelling)
            assert (answer.text, answer.finish) == (text, "stop"), (spelling, answer)
            form = compiled.grammar
            assert grammar_sent(any_fake) == (form.regex if any_fake.kind == "tgi" else form.gbnf), spelling


async def test_empty_values_ask_for_nothing(fake, proxy):
    server = fake("llama")
    unset = {
        "json_schema": None,
        "grammar": "",
        "guided_json": "",
        "guided_choice": [],
        "response_format": {},
    }
    options = {"json": None, "json_object": False, "disable_fallback": True}
    answer = await ask(await proxy(server), **unset, guided_json_object=False, structured_outputs=options)
    assert (answer.text, grammar_sent(server)) == ("Hello there!", None)


REFUSED = [
    ({"response_format": {"type": "yaml"}}, "response_format.type", "must be"),
    ({"response_format": "json"}, "response_format", "object"),
    ({"response_format": {"type": "json_schema"}}, "response_format", "no schema"),
    ({"response_format": as_format(None)}, "response_format.json_schema.schema", "JSON Schema"),
    ({"response_format": {"type": "structural_tag", "format": {}}}, "response_format.type", "must be"),
    ({"structured_outputs": {"structural_tag": "{}"}}, "structured_outputs.structural_tag", "enforced"),
    ({"structured_outputs": {"peg": "a"}}, "structured_outputs.peg", "enforced"),
    ({"guided_json": "{"}, "guided_json", "not valid JSON"),
    ({"guided_json": SCHEMA, "guided_regex": "a"}, "guided_regex", "only one"),
    ({"guided_regex": "(a"}, "guided_regex", "enforced"),
    ({"grammar": "root ::= missing"}, "grammar", "missing"),
    ({"json_schema": False}, "json_schema", "satisfy"),
    ({"json_schema": record(a={"type": "text"})}, "json_schema", "#/properties/a"),
    ({"json_schema": record(a={"$ref": "http://127.0.0.1:9/a"})}, "json_schema", "#/properties/a"),
    ({"json_schema": record(a={"type": "integer", "minimum": 2, "maximum": 1})}, "json_schema", "/a"),
    ({"tools": [as_tool("f", record(a={"type": "text"}), strict=True)]}, "tools", "'f'.*#/properties/a"),
]


@pytest.mark.parametrize("stream", [False, True])
async def test_what_cannot_be_enforced_is_refused_with_its_place(any_fake, proxy, stream):
    chatshim = await proxy(any_fake)
    for body, param, words in REFUSED:
        answer = await ask(chatshim, stream=stream, **body)
        assert (answer.status, answer.error["param"]) == (400, param), body
        assert re.search(words, answer.error["message"]), body
    assert not any_fake.generations
