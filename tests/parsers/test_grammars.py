"""What a grammar generates is read as valid calls, and what a model is taught to write is allowed."""

import json
import random
import re
from functools import cache

import pytest

from chatshim.grammar import Grammar, SchemaError, compile_schema
from chatshim.grammar.ir import charset
from chatshim.grammar.ir.graph import Graph
from chatshim.grammar.ir.nodes import Chars, Choice, Literal, Repeat, Rule, repeat
from chatshim.grammar.ir.rewrite import pruned
from chatshim.parsers import TOOL_FORMATS
from chatshim.parsers.grammars.reply import MAX_CALLS
from chatshim.request import Tool, ToolCall
from tests.parsers.replies import STRING, TOOLS, named, read, read_pieces, tool

pytestmark = pytest.mark.sweep

POINT = {
    "type": "object",
    "properties": {"x": {"type": "number"}, "label": STRING, "next": {"$ref": "#/$defs/point"}},
    "required": ["x"],
}
SCHEMAS = [
    *TOOLS,
    tool(
        "strings",
        ["mode", "code"],
        mode={"enum": ["7", "true", 'a "b"\n\\true', "ab", 8, None]},
        code={"type": "string", "pattern": "^[0-9]{3}$"},
        day={"type": "string", "format": "date"},
        note={"type": ["string", "null"], "maxLength": 5},
        body={"type": "string", "minLength": 2},
    ),
    tool("numbers", ["n"], n={"type": "integer", "minimum": -3, "maximum": 120}, anything={}),
    tool("odd.keys", ["a b", "c:d"], **{"a b": STRING, "c:d": {"type": "boolean"}}),
    Tool({"name": "path", "parameters": {**POINT, "$defs": {"point": POINT}}}),
    Tool({"name": "counts", "parameters": {"additionalProperties": {"type": "integer"}, "minProperties": 1}}),
    Tool(
        {
            "name": "either",
            "parameters": {"anyOf": [tool("", [key], **{key: STRING}).parameters for key in "ab"]},
        }
    ),
]
ANSWER = compile_schema({"type": "object", "properties": {"time": STRING}, "required": ["time"]})
TRICKY = "<>/\"'\\\n {}[](),:=|"


def generate(rng, root):
    """A random text of a pruned grammar."""
    pending, pieces = [root], []
    while pending:
        node = pending.pop()
        if isinstance(node, Literal):
            pieces.append(node.text)
        elif isinstance(node, Chars):
            ranges = charset.members(node)
            options = [c for c in TRICKY + "a7é" if holds(node, c)]
            pieces.append(rng.choice([*options, chr(rng.randint(*rng.choice(ranges)))]))
        elif isinstance(node, Choice):
            pending.append(rng.choice(node.options))
        elif isinstance(node, Repeat):
            more = rng.randrange(3) if len(pieces) < 300 else 0
            pending += [node.item] * min(node.low + more, node.high or node.low + more)
        else:
            pending += [node.body] if isinstance(node, Rule) else reversed(node.items)
    return "".join(pieces)


def grammar(form, tools, *, required=True, parallel=True, answer=None):
    return form.answer_grammar(tools, required=required, parallel=parallel, answer=answer, extra_keys=False)[
        0
    ]


def replies(form, node, count, thinking="closed", tools=SCHEMAS, **options):
    assert Grammar(node).gbnf
    rng, node = random.Random(form.tool_format), pruned(node, Graph(node))
    for _ in range(count):
        text = generate(rng, node)
        for stop in form.stops:
            text = text.removesuffix(stop)
        yield text, read_pieces(form, [text], thinking, tools, **options)


def faults(reply):
    schemas = {tool.name: tool.parameters for tool in SCHEMAS}
    found = (compile_schema(schemas[name]).find_error(arguments) for name, arguments in reply.raw_calls)
    return [fault for fault in found if fault]


def allows(root, text):
    """Whether some way through the grammar spells the text. What is still to come is a linked list."""
    pending, seen = [(0, (root, None))], set()
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        at, ahead = state
        if ahead is None:
            continue
        node, rest = ahead
        if isinstance(node, Literal):
            pending += [(at + len(node.text), rest)] * text.startswith(node.text, at)
        elif isinstance(node, Chars):
            pending += [(at + 1, rest)] * (at < len(text) and holds(node, text[at]))
        elif isinstance(node, Choice):
            pending += [(at, (option, rest)) for option in node.options]
        elif isinstance(node, Repeat):
            pending += [(at, (node.item, (after_one(node), rest)))] + [(at, rest)] * (not node.low)
        else:
            for item in [node.body] if isinstance(node, Rule) else reversed(node.items):
                rest = (item, rest)
            pending.append((at, rest))
    return (len(text), None) in seen


@cache
def after_one(node):
    endless = not node.low and node.high is None
    return node if endless else repeat(node.item, max(node.low - 1, 0), node.high and node.high - 1)


def holds(chars, character):
    return any(low <= ord(character) <= high for low, high in chars.ranges) != chars.negated


def written(form, *calls):
    made = [ToolCall(f"call0000{i}", name, json.dumps(args)) for i, (name, args) in enumerate(calls)]
    return form.notation.write_calls(made)


@pytest.mark.parametrize("family", TOOL_FORMATS)
def test_required_calls_are_read_as_valid_calls(family):
    form, called = named(family), set()
    node, relaxed = form.answer_grammar(SCHEMAS, required=True, parallel=True, answer=None, extra_keys=False)
    assert relaxed == ()
    for text, reply in replies(form, node, 150, constrained=True):
        assert reply.raw_calls, text
        assert (faults(reply), reply.text, reply.unfinished) == ([], "", False), text
        called.update(name for name, _ in reply.raw_calls)
    assert called == {tool.name for tool in SCHEMAS}


@pytest.mark.parametrize("family", TOOL_FORMATS)
def test_beside_a_schema_the_reply_is_a_call_or_a_valid_answer(family):
    form, kinds = named(family), set()
    node = grammar(form, TOOLS, required=False, parallel=False, answer=ANSWER.root)
    for text, reply in replies(form, node, 30, constrained=True):
        outcome = len(reply.calls), faults(reply), reply.text and ANSWER.find_error(reply.text)
        assert outcome in [(1, [], ""), (0, [], None)], text
        kinds.add(len(reply.calls))
    assert kinds == {0, 1}


@pytest.mark.parametrize("family", TOOL_FORMATS)
def test_free_text_may_be_followed_only_by_valid_calls(family):
    form = named(family)
    tools = [tool("tide", ["port"], strict=True, port=STRING)]
    node = grammar(form, tools, required=False)
    for text, reply in replies(form, node, 30, tools=tools):
        assert (faults(reply), reply.unfinished) == ([], False), text
    prose = form.output_syntax.wrapper.open + "High water is at noon."
    assert allows(node, prose)
    assert allows(node, written(form, ("tide", {"port": "Brest"})))
    assert not allows(node, written(form, ("tide", {"days": 1})))
    if not form.output_syntax.calls.syntax.bare:
        assert allows(node, prose + written(form, ("tide", {"port": "Brest"})))
        assert not allows(node, prose + written(form, ("tide", {"days": 1})))


@pytest.mark.parametrize("family", TOOL_FORMATS)
def test_calls_in_the_familys_own_spelling_are_allowed(family):
    form = named(family)
    leg = {
        "type": "object",
        "properties": {"to": STRING, "by": {"type": "array", "items": {"type": "integer"}}},
    }
    tools = [tool("sail", ["port"], port=STRING, night={"type": "boolean"}, leg=leg), TOOLS[0]]
    call = ("sail", {"port": 'St "Malo"\n<b>', "night": True, "leg": {"to": "Cork", "by": [1, 2]}})
    one, several = (grammar(form, tools, parallel=parallel) for parallel in (False, True))
    assert allows(one, written(form, call))
    assert not allows(one, written(form, call, call))
    assert not allows(one, written(form, ("sail", {"port": "Brest", "night": 1})))
    assert allows(several, written(form, *[call] * MAX_CALLS)) == (family != "harmony")
    assert not allows(several, written(form, *[call] * (MAX_CALLS + 1)))


@pytest.mark.parametrize("family", ["qwen-coder", "gemma"])
@pytest.mark.parametrize("length", [{}, {"minLength": 1}, {"maxLength": 64}, {"maxLength": 5000}])
def test_a_raw_string_ends_at_its_closer(family, length):
    form = named(family)
    node = grammar(form, [tool("tide", ["port"], port={"type": "string", **length})], parallel=False)
    assert allows(node, written(form, ("tide", {"port": "<p>a | b</p>"})))
    assert not allows(node, written(form, ("tide", {"port": "a", "days": "b"})))


@pytest.mark.parametrize("family", ["hermes", "harmony"])
@pytest.mark.parametrize("thinking", ["open", "possible"])
def test_thoughts_are_free_and_only_the_answer_is_constrained(family, thinking):
    form = named(family)
    node = form.with_reasoning(thinking, grammar(form, [], required=False, answer=ANSWER.root))
    thoughts = form.open_reasoning * (thinking == "possible") + "Any {text} <here>"
    answer = form.output_syntax.wrapper.open + '{"time": "noon"}'
    assert allows(node, thoughts)
    assert allows(node, thoughts + form.close_reasoning + answer)
    assert not allows(node, thoughts + form.close_reasoning + "Noon")
    assert not allows(node, thoughts + form.close_reasoning)
    for text, reply in replies(form, node, 60, thinking, constrained=True):
        assert not reply.text or ANSWER.find_error(reply.text) is None, text
    assert (
        read(form, thoughts + form.close_reasoning + answer, thinking, constrained=True).text
        == '{"time": "noon"}'
    )


def test_a_schema_that_does_not_compile_binds_only_a_strict_or_forced_tool():
    form, broken = named("glm"), {"$ref": "#/nowhere"}
    tools = [tool("tide", port=broken)]
    node, relaxed = form.answer_grammar(tools, required=False, parallel=False, answer=None, extra_keys=False)
    assert allows(node, written(form, ("tide", {"any": "thing"})))
    assert relaxed == ()
    with pytest.raises(SchemaError):
        grammar(form, tools)
    with pytest.raises(SchemaError):
        grammar(form, [tool("tide", strict=True, port=broken)], required=False)


def test_a_length_that_is_left_to_validation_is_reported():
    tools = [tool("tide", port={"type": "string", "maxLength": 5000})]
    options = {"required": True, "parallel": False, "answer": None, "extra_keys": False}
    assert named("glm").answer_grammar(tools, **options)[1]
    assert not named("hermes").answer_grammar(tools, **options)[1]


def test_a_tool_without_parameters_gets_no_arguments():
    form = named()
    node = grammar(form, [tool("now")])
    assert allows(node, written(form, ("now", {})))
    assert not allows(node, written(form, ("now", {"zone": "UTC"})))


def test_long_chains_of_rules_are_respelled():
    form = named("qwen-coder")
    tools = [tool("tide", ["port"], port={"type": "string", "pattern": "^(ab|c)+d*$", "maxLength": 1500})]
    for text, reply in replies(form, grammar(form, tools, parallel=False), 5, tools=tools):
        assert re.fullmatch("(ab|c)+d*", reply.calls[0][1]["port"]), text
