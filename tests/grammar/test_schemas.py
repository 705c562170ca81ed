"""What the grammar of a schema accepts and refuses, in both dialects."""

import datetime
import enum
import json
import re
import uuid
from random import Random

import pydantic
import pytest

from chatshim.grammar import Grammar, SchemaError, compile_gbnf, compile_schema
from chatshim.grammar.ir.nodes import NOTHING
from tests.grammar.texts import accepts, written

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INT, TEXT, LIST, MAP = ({"type": kind} for kind in ("integer", "string", "array", "object"))
SAFE = 9007199254740991
TREE = MAP | {"properties": {"kids": LIST | {"items": {"$ref": "#"}}}, "required": ["kids"]}


def tagged(tag, **properties):
    return MAP | {"properties": {"k": {"const": tag}, **properties}, "required": ["k", *properties]}


EXACT = {
    "anything": (True, [1, "a", [{"a": None}]], []),
    "type list": ({"type": ["null", "boolean"]}, [None, True], [0]),
    "enum": ({"enum": ['a"\n', 1, [1, {"a": 2}], None]}, ['a"\n', 1, [1, {"a": 2}]], [True, [1], "a"]),
    "enum less a not": ({"enum": ["a", "b", 3], "not": {"const": "b"}, **TEXT}, ["a"], ["b", 3]),
    "safe integers": (
        INT | {"minimum": -SAFE, "maximum": SAFE},
        [SAFE, -SAFE, 0],
        [SAFE + 1, -SAFE - 1, 0.5],
    ),
    "fractional bounds": (INT | {"minimum": 0.5, "maximum": 2.5}, [1, 2], [0, 3]),
    "decimals": ({"exclusiveMinimum": 0, "maximum": 1.25}, [1e-07, 0.1, 1.25], [0, 0.0, 1.251, -1]),
    "small decimals": ({"minimum": 2e-6, "maximum": 5e-5}, [2e-6, 9e-6, 1e-5, 5e-5], [1e-6, 5.1e-5, 1e-4]),
    "under a small bound": ({"minimum": 0, "exclusiveMaximum": 1e-4}, [9.9e-5, 1e-9], [1e-4]),
    "the least double": ({"minimum": 5e-324}, [1.5], [-1]),
    "a bound that no double holds": (INT | {"maximum": 1e23}, [10**23], [10**23 + 1]),
    "draft 4 bounds": (DRAFT_4 | {"minimum": 1, "exclusiveMinimum": True}, [1.5], [1]),
    "undeclared draft 4": ({"minimum": 1, "exclusiveMinimum": True}, [1.5], [1]),
    "cents": ({"multipleOf": 0.01, "minimum": 0}, [19.99, 5], [0.001]),
    "bounded multiples": (INT | {"multipleOf": 15, "minimum": 1, "maximum": 45}, [15, 45], [0, 20, 60]),
    "even": (INT | {"multipleOf": 2}, [-4, 1234], [7]),
    "length": (TEXT | {"minLength": 2, "maxLength": 3}, ["\n\n", "é😀x"], ["a", "abcd"]),
    "digits": (TEXT | {"pattern": r"^\d{2}\?\!$"}, ["12?!"], ["1a?!"]),
    "unanchored": (TEXT | {"pattern": "b+c"}, ['a"bbcd'], ["ac"]),
    "dash after a class": (TEXT | {"pattern": r"^[\w-.]+$"}, ["a-b.c"], ["a b"]),
    "pattern and length": (TEXT | {"pattern": "^a+(-a+)*$", "maxLength": 4}, ["a-aa"], ["a-a-a", "a-"]),
    "lookaheads": (TEXT | {"pattern": r"^(?=.*\d)(?!a).{2,4}$"}, ["b1"], ["a1", "bb"]),
    "letters": (TEXT | {"pattern": r"^\p{Lu}\p{L}*$"}, ["Éa"], ["éa", "A1"]),
    "date": (
        TEXT | {"format": "date"},
        ["2024-02-29", "2000-02-29"],
        ["2023-02-29", "1900-02-29", "2024-04-31"],
    ),
    "email": (TEXT | {"format": "email", "maxLength": 254}, ["a.b+c@x-y.example"], ["a..b@x.example", "a"]),
    "uuid in draft 4": (DRAFT_4 | {"format": "uuid"}, [str(uuid.UUID(int=5))], ["5"]),
    "stray $schema": ({"items": DRAFT_4 | {"format": "uuid"}}, [[]], [["5"]]),
    "unknown format": (TEXT | {"format": "colour"}, ["x"], [1]),
    "tuple": (LIST | {"prefixItems": [INT, TEXT], "items": False}, [[], [1], [1, "a"]], [["a"], [1, "a", 2]]),
    "old tuple": (LIST | {"items": [INT], "additionalItems": TEXT}, [[1, "a"]], [[1, 2]]),
    "unique": (LIST | {"items": {"enum": [1, 2, 3]}, "uniqueItems": True}, [[3, 1]], [[1, 2, 1]]),
    "contains": (LIST | {"items": INT, "contains": {"const": 1}, "maxContains": 1}, [[2, 1]], [[2], [1, 1]]),
    "optional keys": (
        MAP | {"properties": {"a": INT, "b": INT}},
        [{}, {"b": 1}, {"a": 1, "b": 2}],
        [{"a": ""}],
    ),
    "required alone": (MAP | {"required": ["a"]}, [{"a": 1, "b": 2}], [{"b": 2}]),
    "no properties": (MAP | {"properties": {}}, [{"x": [1]}], [[]]),
    "additional": (
        {"properties": {"a": INT}, "additionalProperties": TEXT},
        [{"a": 1, "ab": ""}],
        [{"a": ""}],
    ),
    "patterned": ({"patternProperties": {"^a": INT, "b$": {"minimum": 1}}}, [{"a": 0, "ab": 1}], [{"ab": 0}]),
    "key names": (MAP | {"propertyNames": {"maxLength": 1}, "maxProperties": 1}, [{"a": 1}], [{"ab": 1}]),
    "a key named $ref": ({"properties": {"$ref": INT}}, [{"$ref": 1}], [{"$ref": ""}]),
    "recursion": (TREE, [{"kids": [{"kids": []}]}], [{"kids": [{}]}]),
    "anchor": ({"$ref": "#n", "$defs": {"n": INT | {"$anchor": "n"}}}, [1], [""]),
    "own id": ({"$id": "https://a.example/s", "$ref": "s#/$defs/a~1b", "$defs": {"a/b": INT}}, [1], [""]),
    "unescaped $ref": ({"$ref": "#/$defs/Page<用户, 5%>", "$defs": {"Page<用户, 5%>": INT}}, [1], [""]),
    "escaped $ref": ({"$ref": "#/$defs/a%3Cb%3E", "$defs": {"a<b>": INT}}, [1], [""]),
    "OpenAPI's components": (
        {"$ref": "#/components/A", "components": {"A": {"$ref": "#/components/é"}, "é": {"pattern": r"^\<"}}},
        ["<"],
        ["a"],
    ),
    "beside $ref": ({"$ref": "#/$defs/n", "minimum": 1, "$defs": {"n": INT}}, [1], [0]),
    "beside an old $ref": (
        DRAFT_7 | {"$ref": "#/definitions/n", "minimum": 1, "definitions": {"n": INT}},
        [0],
        [],
    ),
    "beside anyOf": (INT | {"anyOf": [{"maximum": 0}, {"minimum": 9}]}, [0, 9], [5, ""]),
    "overlapping oneOf": (INT | {"oneOf": [{"maximum": 5}, {"minimum": 3}]}, [2, 6], [4]),
    "tagged oneOf": ({"oneOf": [tagged("a", x=INT), tagged("b")]}, [{"k": "a", "x": 1}], [{"k": "a"}]),
    "wide oneOf": ({"oneOf": [tagged(n) for n in range(200)]}, [{"k": 199}], [{"k": 200}]),
    "allOf": ({"allOf": [tagged("a"), {"properties": {"x": INT}}]}, [{"k": "a"}, {"k": "a", "x": 1}], [{}]),
    "if": (INT | {"if": {"minimum": 5}, "then": {"const": 7}, "else": {"minimum": 4}}, [4, 7], [3, 5]),
    "dependency": (MAP | {"dependentRequired": {"a": ["b"]}}, [{}, {"a": 1, "b": 1}], [{"a": 1}]),
    "unevaluated": ({"allOf": [tagged("a")], "unevaluatedProperties": INT}, [{"k": "a", "z": 1}], [{"k": 1}]),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), EXACT.values(), ids=EXACT)
def test_keywords_are_enforced_by_the_grammar_alone(schema, valid, invalid):
    compiled = compile_schema(schema)
    gbnf, regex = compile_gbnf(compiled.grammar.gbnf).root, re.compile(compiled.grammar.regex)
    assert compiled.relaxed == ()
    for instance, expected in [*((each, True) for each in valid), *((each, False) for each in invalid)]:
        for layout in ({}, {"indent": 2}, {"separators": ",:"}):
            text = json.dumps(instance, ensure_ascii=False, **layout)
            assert accepts(gbnf, text) == (compiled.find_error(text) is None) == expected, text
            if "indent" not in layout:
                matches = bool(regex.fullmatch(text))
                assert matches == expected or (compiled.grammar.regex_is_looser and not expected), text


@pytest.mark.parametrize(
    ("schema", "place", "invalid"),
    [
        (LIST | {"items": TEXT, "uniqueItems": True}, "#/uniqueItems", ["a", "a"]),
        ({"properties": {"a": {"pattern": r"^(.)\1$"}}}, "#/properties/a/pattern", {"a": "xy"}),
        (TEXT | {"pattern": r"^(?!\s*$).{1,2000}$"}, "#/pattern", " "),
        (TEXT | {"format": "regex"}, "#/format", "("),
        (INT | {"multipleOf": 1_000_003}, "#/multipleOf", 5),
        (MAP | {"not": {"additionalProperties": INT}}, "#/not", {"a": 1}),
    ],
)
def test_what_a_grammar_cannot_say_is_listed_and_left_to_validation(schema, place, invalid):
    compiled = compile_schema(schema)
    assert compiled.relaxed == (place,)
    assert accepts(compiled.root, json.dumps(invalid))
    assert compiled.find_error(json.dumps(invalid))


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "\\ud800"}',
        '{"a": "\n"}',
        '{"a": 01}',
        '{"a": 1,}',
        "{" + "\n" * 3 + "}",
        "{\n" + " " * 41 + "}",
        "{} ",
    ],
)
def test_broken_json_and_runaway_whitespace_are_refused(text):
    assert not accepts(compile_schema(MAP).grammar.root, text)


def test_undeclared_keys_need_extra_keys_and_cannot_respell_a_declared_one():
    schema = {"properties": {"a": INT}}
    assert not accepts(compile_schema(schema).root, '{"a": 1, "b": ""}')
    assert accepts(compile_schema(schema, extra_keys=True).root, '{"a": 1, "b": ""}')
    assert not accepts(compile_schema(schema, extra_keys=True).root, '{"\\u0061": ""}')


def test_keys_keep_the_schemas_order():
    root = compile_schema({"properties": {"why": TEXT, "answer": INT}, "required": ["answer"]}).root
    assert accepts(root, '{"why": "", "answer": 1}')
    assert not accepts(root, '{"answer": 1, "why": ""}')


def test_members_have_grammars_of_their_own():
    compiled = compile_schema(
        {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"enum": [1, "a"]}}}
    )
    assert Grammar(compiled.member("n")).regex == '(?:1|"a")'
    assert compiled.member("other") is NOTHING


@pytest.mark.parametrize(
    ("schema", "longest"),
    [(INT | {"minimum": -SAFE, "maximum": SAFE}, 1000), (LIST | {"items": INT, "maxItems": 10**8}, 1000)],
)
def test_large_bounds_compile_small(schema, longest):
    assert len(compile_schema(schema).grammar.gbnf) < longest


def test_a_regex_that_cannot_be_exact_says_so():
    assert not compile_schema(TEXT | {"maxLength": 50}).grammar.regex_is_looser
    assert compile_schema(TEXT | {"maxLength": 50_000}).grammar.regex_is_looser


def test_a_regex_cuts_recursion_without_loosening():
    grammar, nested = compile_schema(TREE).grammar, {"kids": []}
    for depth in range(1, 8):
        assert bool(re.fullmatch(grammar.regex, json.dumps(nested))) == (depth <= 5)
        nested = {"kids": [nested]}
    assert not grammar.regex_is_looser


@pytest.mark.parametrize("schema", [MAP, {"properties": {"a": MAP, "b": LIST, "c": {}}}])
def test_a_regex_lets_a_free_form_object_nest_three_deep(schema):
    assert re.fullmatch(compile_schema(schema).grammar.regex, '{"a": {"b": {"c": 1}}}')


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Part(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=20, pattern=r"^[A-Z]\w*$")
    share: float = pydantic.Field(gt=0, lt=1)
    colour: Colour | None = None
    made: datetime.datetime
    serial: uuid.UUID
    sizes: tuple[pydantic.PositiveInt, bool]
    parts: "list[Part]" = pydantic.Field(default=[], max_length=1)


def test_all_that_is_written_for_a_pydantic_model_parses():
    compiled = compile_schema(Part.model_json_schema())
    texts = written(compiled.root, Random(0), 200)
    assert not compiled.relaxed
    assert any(Part.model_validate_json(text).parts for text in texts)
    assert all(map(Part.model_validate_json, texts))


def chain(length, link):
    definitions = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{length}": INT}}


def nest(depth, wrap):
    return wrap(nest(depth - 1, wrap)) if depth else {}


REFUSED = {
    "false": (False, "#: no value"),
    "crossed bounds": (tagged("a", n=INT | {"minimum": 2, "maximum": 1}), "#/properties/n: no value"),
    "empty enum": ({"enum": []}, "#: no value"),
    "endless": (MAP | {"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no value"),
    "circular": ({"$ref": "#"}, "#: it refers to itself"),
    "bad type": (
        {"properties": {"a": {"type": "text"}}},
        '#/properties/a/type: "text" is not one of '
        '["array","boolean","integer","null","number","object","string"]',
    ),
    "bad type in a list": ({"type": ["string", "nul"]}, '#/type/1: "nul" is not one of'),
    "type listed twice": ({"type": ["null", "null"]}, "non-unique"),
    "bad type in draft 4": (DRAFT_4 | {"items": [{"type": "int"}]}, '#/items/0/type: "int" is not one of'),
    "bad type behind a reference": ({"$ref": "#/a", "a": {"type": "int"}}, '#/a/type: "int" is not one of'),
    "bad pattern": ({"properties": {"a": {"pattern": "("}}}, "#/properties/a/pattern: "),
    "unknown flag": ({"pattern": "(?x) a"}, "#/pattern: an unknown kind of group, or a flag"),
    "one pattern twice": ({"patternProperties": {"<": INT, r"\<": TEXT}}, "stands twice"),
    "remote": ({"items": {"$ref": "https://a.example/s"}}, "#/items/$ref: 'https://a.example/s' is remote"),
    "dangling": ({"items": {"$ref": "#/$defs/a"}}, "#/items/$ref: '#/$defs/a' does not point"),
    "not a schema": ([], "#: a schema is an object"),
    "too large": ({"description": "x" * 2_000_000}, "larger than the limit"),
    "too deep": (nest(200, lambda inner: {"items": inner}), "nested more than 128"),
    "long chain": (chain(2000, lambda ref: {"allOf": [ref]}), "too long a chain"),
    "unevaluated": (
        nest(40, lambda inner: {"anyOf": [inner], "unevaluatedProperties": False}),
        "unevaluated",
    ),
}


@pytest.mark.parametrize(("schema", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_schema_is_refused_with_its_place(schema, message):
    with pytest.raises(SchemaError, match=re.escape(message)):
        compile_schema(schema)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"k": "a", "n": "1"}', '/n: "1" is not of type "integer"'),
        ('{"k": "a"}', '"n" is a required property'),
        ('{"k": "a", "n": 1', "not valid JSON"),
        ("[" * 200 + "]" * 200, "nested more than 128"),
        ("[" * 100_000, "not valid JSON"),
        (json.dumps("x" * 100_000), 'is not of type "object"'),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_short_and_says_where(text, message):
    fault = compile_schema(tagged("a", n=INT)).find_error(text)
    assert message in fault
    assert len(fault) < 400


COSTLY = {
    "backtracking": (LIST | {"items": {"not": {"pattern": r"^(?=a)(a+)+\1$"}}}, ["a" * 5000 + "b"]),
    "many slow strings": (
        LIST | {"items": {"not": {"pattern": r"^(?=a)(a+)+\1$"}}},
        ["a" * 13 + "b"] * 200_000,
    ),
    "nested stars": (TEXT | {"pattern": "^(a+)+$"}, "a" * 50_000 + "b"),
    "fan-out": (
        chain(60, lambda ref: LIST | {"anyOf": [{"items": ref}, {"items": ref, "minItems": 1}]}),
        None,
    ),
}


@pytest.mark.parametrize(("schema", "instance"), COSTLY.values(), ids=COSTLY)
def test_a_check_that_could_run_for_ever_ends_with_a_fault(schema, instance):
    assert compile_schema(schema).find_error(json.dumps(instance) if instance else "[" * 60 + '""' + "]" * 60)
