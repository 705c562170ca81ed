"""The model sees every field of every tool. Words like `w1x` mark what must reach the prompt."""

import json
import re

import pytest

from chatshim.request import Tool
from tests.templates.chats import NOTATION, TIDE, prompt_of, user
from tests.templates.published import ROWS, published_format

WORD = re.compile(r"w\d+x|\b77\d\b")


def record(**properties):
    return {"type": "object", "properties": properties}


def text(**keywords):
    return {"type": "string", **keywords}


def to(name):
    return {"$ref": f"#/$defs/{name}"}


TRIP = record(w1x=text(description="w2x", enum=["w3x", "w4x"]), w5x={"type": "integer", "minimum": 771})
SCHEMAS = {
    "reference": record(trip=to("Trip")) | {"$defs": {"Trip": TRIP}},
    "reference at the top": to("Trip") | {"$defs": {"Trip": TRIP}},
    "reference in allOf": record(trip={"allOf": [to("Trip")], "description": "w6x"})
    | {"$defs": {"Trip": TRIP}},
    "optional reference": record(trip={"anyOf": [to("Trip"), {"type": "null"}]}) | {"$defs": {"Trip": TRIP}},
    "anchor": record(trip={"$ref": "#trip"}) | {"$defs": {"Trip": TRIP | {"$anchor": "trip"}}},
    "recursion": record(tree=to("Tree"))
    | {"$defs": {"Tree": record(w1x=text(), w2x={"type": "array", "items": to("Tree")})}},
    "items": record(trips={"type": "array", "items": TRIP, "maxItems": 772}),
    "items of items": record(grid={"type": "array", "items": {"type": "array", "items": TRIP}}),
    "no type at the top": {"properties": TRIP["properties"]},
    "nested": record(plan=record(outward=TRIP)),
    "map": record(trips={"type": "object", "additionalProperties": TRIP}),
    "tuple": record(pair={"type": "array", "prefixItems": [text(const="w6x"), TRIP]}),
    "union": record(way={"oneOf": [TRIP, text(pattern="w6x")]}),
    "union at the top": {"type": "object", "oneOf": [TRIP, record(w6x=text())]},
    "plain keywords": record(
        seats={"type": "integer", "enum": [773, 774], "default": 773},
        day=text(format="w1x", default="w2x"),
        deck={"type": ["string", "null"], "enum": ["w3x", None]},
    ),
    "names of keywords": record(
        type=text(description="w1x"), one=record(description=text(enum=["w2x"]), title=text(const="w3x"))
    ),
    "nullable": record(w1x=text(nullable=True, enum=["w2x"])),
    "null keywords": {
        **record(
            w1x=text(description=None, enum=None), w2x={"type": "array", "items": None}, w3x={"type": None}
        ),
        "required": None,
    },
    "null properties": {"type": "object", "properties": None, "required": None},
}


def tool(parameters, name="book"):
    return Tool({"name": name, "description": "w9x", "parameters": parameters})


def prompt(name, *tools):
    return prompt_of(published_format(name), [user("Book it.")], tools)


@pytest.mark.parametrize("name", ROWS)
def test_every_field_reaches_the_prompt(name):
    for kind, schema in SCHEMAS.items():
        shown = prompt(name, tool(schema))
        assert {"w9x", *WORD.findall(json.dumps(schema))} <= set(WORD.findall(shown)), kind
        if kind == "null keywords":
            assert shown == prompt(name, tool(record(w1x=text(), w2x={"type": "array"}, w3x={})))


@pytest.mark.parametrize("name", ["qwen-2.5", "qwen-3-coder", "llama-3.1", "glm-4.6", "mistral-nemo"])
def test_a_template_that_loses_nothing_gets_the_tools_untouched(name):
    tools = [tool(schema) for kind, schema in SCHEMAS.items() if not kind.startswith("null ")]
    fitted = published_format(name).fit([user("Book it.")], tools, NOTATION)
    assert [each["function"] for each in fitted.tools] == [each.function for each in tools]
    assert fitted.changes == []


def test_a_reference_is_inlined_and_only_what_is_still_lost_is_described():
    fitted = published_format("gemma-4").fit([user("Book it.")], [tool(SCHEMAS["reference"]), TIDE], NOTATION)
    described = TRIP | {"description": 'Schema: {"properties": {"w5x": {"minimum": 771}}}'}
    assert [each["function"] for each in fitted.tools] == [
        tool(record(trip=described)).function,
        TIDE.function,
    ]
    assert [change.rule for change in fitted.changes] == ["tool-schema"]


def test_references_that_would_explode_are_described_once():
    levels = {f"L{n}": record(left=to(f"L{n + 1}"), right=to(f"L{n + 1}")) for n in range(40)}
    schema = record(tree=to("L0")) | {"$defs": levels | {"L40": text(const="w1x")}}
    shown = prompt("gemma-4", tool(schema))
    assert shown.count("w1x") == 1
    assert len(shown) < 2 * len(json.dumps(schema))


def test_a_tool_too_large_to_try_out_still_arrives_whole():
    wide = record(**{f"w{n}x": text(minLength=1) for n in range(2000)})
    assert len(set(WORD.findall(prompt("gpt-oss", tool(record(form=wide)))))) == 2000
