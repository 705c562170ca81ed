"""Seeded properties: random schemas, patterns and grammars against independent judges."""

import contextlib
import itertools
import json
import os
import re
from decimal import Decimal
from random import Random

import jsonschema_rs
import pytest

from chatshim.grammar import SchemaError, compile_gbnf, compile_lark, compile_regex, compile_schema
from chatshim.grammar.json_schema.string_formats import FORMATS
from tests.grammar.texts import accepts, written

pytestmark = pytest.mark.sweep

SEEDS = range(int(os.environ.get("CHATSHIM_FUZZ_SEEDS", "4")))
SCALARS = [
    None,
    True,
    False,
    0,
    1,
    2,
    3,
    -1,
    6,
    10,
    0.5,
    2.5,
    -1.5,
    "",
    "a",
    "b",
    "ab",
    "ba",
    "abc",
    '"',
    "a\n",
]
# One named key at most, so that no order of keys is involved.
INSTANCES = [
    *SCALARS,
    *([], [1], ["a"], [1, 2], [1, 1], ["a", 1], [None, "b", 3], [[]], [{"a": 1}]),
    *({}, {"a": 1}, {"a": "a"}, {"b": None}, {"z": 2}, {"a": 1, "z": "b"}, {"a": {"a": 1}}, {"b": [1]}),
]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_schema(random, depth=3):
    pick = random.choice

    def inner():
        return random_schema(random, depth - 1)

    def several():
        return [inner() for _ in range(random.randint(1, 3))]

    counts = ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"]
    counts += ["minContains", "maxContains"]
    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    makers = [
        *[("type", lambda: pick([pick(TYPES), random.sample(TYPES, 2)]))] * 4,
        ("enum", lambda: random.sample(INSTANCES, 4)),
        ("const", lambda: pick(INSTANCES)),
        *[(pick(bounds), lambda: pick([0, 1, 2, -1, 2.5, 10, 0.25]))] * 2,
        *[(pick(counts), lambda: random.randint(0, 3))] * 2,
        ("multipleOf", lambda: pick([2, 3, 0.5, 0.1, 1])),
        ("pattern", lambda: pick(["^a", "b$", "^[ab]*$", "a|c", "^.{2}$", r"^(?!a)", r"\bb"])),
        ("required", lambda: random.sample("ab", random.randint(1, 2))),
        ("uniqueItems", lambda: True),
        ("dependentRequired", lambda: {"a": ["b"]}),
    ]
    if depth:
        single = ["items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"]
        makers += [(word, inner) for word in (*single, "unevaluatedProperties", "unevaluatedItems")]
        makers += [(word, several) for word in ("anyOf", "oneOf", "allOf", "prefixItems")] * 2
        makers += [("properties", lambda: {name: inner() for name in pick(["a", "ab", "b"])})] * 3
        makers += [("patternProperties", lambda: {pick(["^a", "^[ab]$", "b"]): inner()})]
        makers += [("items", lambda: {"$ref": "#"}), ("dependentSchemas", lambda: {"a": inner()})]
    if random.random() < 0.08:
        return random.random() < 0.7
    return {word: make() for word, make in random.sample(makers, random.randint(1, 3))}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_grammar_accepts_what_is_valid_and_an_exact_one_writes_nothing_else(seed):
    random = Random(seed)
    exact = 0
    for _ in range(120):
        schema = random_schema(random)
        validator = jsonschema_rs.Draft202012Validator(schema)
        valid = [json.dumps(instance) for instance in INSTANCES if validator.is_valid(instance)]
        # Only the branch that is taken counts as evaluating a key or an item, which is narrower.
        is_complete = "unevaluated" not in json.dumps(schema)
        for extra_keys in (True, False):
            try:
                compiled = compile_schema(schema, extra_keys=extra_keys)
            except SchemaError as error:
                assert "no value can satisfy" in str(error), schema
                assert not (valid and is_complete), json.dumps(schema)
                continue
            if extra_keys and is_complete:
                assert [text for text in valid if not accepts(compiled.root, text)] == [], json.dumps(schema)
            if not compiled.relaxed:
                exact += 1
                for text in written(compiled.root, random, 12):
                    assert validator.is_valid(json.loads(text, parse_float=Decimal)), (
                        schema,
                        text,
                        extra_keys,
                    )
    assert exact > 120


@pytest.mark.parametrize("seed", SEEDS)
def test_number_bounds_are_exact(seed):
    random = Random(seed)

    def number():
        return round(random.uniform(-1, 1) * 10 ** random.randint(-1, 4), random.choice([None, None, 1, 3]))

    for _ in range(80):
        low, high = sorted([number(), number()])
        schema = {
            "type": random.choice(["integer", "number"]),
            random.choice(["minimum", "exclusiveMinimum", "title"]): low,
            random.choice(["maximum", "exclusiveMaximum", "title"]): high,
            random.choice(["multipleOf", "title", "title"]): random.choice([0.01, 0.25, 5, 7, 100]),
        }
        schema.pop("title", None)
        validator = jsonschema_rs.Draft202012Validator(schema)
        near = [round(edge + step, 4) for edge in (low, high, 0) for step in (0, 1, -1, 0.001, -0.001, 0.25)]
        near = [int(each) if each == int(each) else each for each in (*near, *(number() for _ in range(8)))]
        try:
            compiled = compile_schema(schema)
        except SchemaError:
            assert not any(map(validator.is_valid, near)), schema
            continue
        assert not compiled.relaxed, schema
        for each in near:
            assert accepts(compiled.root, json.dumps(each)) == validator.is_valid(each), (schema, each)
        for text in written(compiled.root, random, 15):
            assert compiled.find_error(text) is None, (schema, text)


@pytest.mark.parametrize("name", [name for name, known in FORMATS.items() if known])
@pytest.mark.parametrize("beside", [{}, {"minLength": 2, "maxLength": 40}])
def test_all_that_a_format_writes_is_valid(name, beside):
    compiled = compile_schema({"type": "string", "format": name, **beside})
    texts = written(compiled.root, Random(0), 100 * len(SEEDS))
    assert not compiled.relaxed
    assert len(texts) > 100
    assert [text for text in texts if compiled.find_error(text)] == []


def random_pattern(random, depth=2):
    atoms = ["a", "b", ".", '"', r"\\", "[ab]", "[^a]", r"\w", r"\W", "^", "$"]
    parts = []
    for _ in range(random.randint(1, 3)):
        nested = depth and random.random() < 0.35
        atom = f"({random_pattern(random, depth - 1)})" if nested else random.choice(atoms)
        parts.append(
            atom + random.choice(["", "", "", "?", "*", "+", "{2}", "{0,2}", "+?"]) * (atom not in "^$")
        )
    return "".join(parts) + (
        f"|{random_pattern(random, depth - 1)}" if depth and random.random() < 0.3 else ""
    )


SHORT_TEXTS = [
    "".join(letters) for length in range(4) for letters in itertools.product('ab"\\', repeat=length)
]


@pytest.mark.parametrize("seed", SEEDS)
def test_patterns_agree_with_pythons_in_the_form_and_in_both_dialects(seed):
    random = Random(seed)
    for _ in range(25):
        pattern = random.choice(["", "", "^(?=.*a)", "^(?!b)"]) + f"({random_pattern(random)})"
        low, high = random.choice([(0, 10**9), (1, 10**9), (2, 2), (0, 2)])
        expected = [text for text in SHORT_TEXTS if re.search(pattern, text) and low <= len(text) <= high]
        try:
            compiled = compile_schema(
                {"type": "string", "pattern": pattern, "minLength": low, "maxLength": high}
            )
        except SchemaError:
            assert not expected, pattern
            continue
        reread, regex = compile_gbnf(compiled.grammar.gbnf).root, re.compile(compiled.grammar.regex)
        assert [text for text in SHORT_TEXTS if accepts(reread, json.dumps(text))] == expected, pattern
        matched = [text for text in SHORT_TEXTS if regex.fullmatch(json.dumps(text))]
        assert matched == expected or (compiled.grammar.regex_is_looser and {*matched} > {*expected}), pattern


SOURCES = [
    (compile_regex, r"(?i)^(?=a)[^\d\-x-z]{2,3}(?:\p{L}|\u00e9|\x41+?)*(?<n>b)\1$"),
    (compile_gbnf, 'root ::= a+ ("x" | [^b-d\\n]){2,3} .\na ::= "\\u00e9" a? # c\n'),
    (
        compile_lark,
        'start: a+ ["x"i] B~1..2\n?a: /[a-c]/ | a "a".."f" -> n\nB: INT\n%import common.INT\n%ignore " "',
    ),
]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("compile_text", "source"), SOURCES)
def test_a_damaged_source_compiles_or_is_refused_clearly(compile_text, source, seed):
    random = Random(seed)
    assert compile_text(source).grammar.gbnf
    for _ in range(150):
        text = source
        for _ in range(random.randint(1, 3)):
            at, start = random.randrange(len(text) + 1), random.randrange(len(source))
            text = (
                text[:at] + source[start : start + random.randint(0, 3)] + text[at + random.randint(0, 3) :]
            )
        with contextlib.suppress(SchemaError):
            compiled = compile_text(text)
            assert compile_gbnf(compiled.grammar.gbnf).grammar.regex is not None
            assert isinstance(compiled.find_error("ab"), str | None)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_schema_compiles_or_is_refused_clearly(seed):
    random = Random(seed)
    junk = [
        *INSTANCES,
        10**30,
        1e308,
        -1e-320,
        "#",
        "#/x",
        "#/x/0",
        "(",
        "http://[",
        ["a", "a"],
        {"$ref": "#/x"},
    ]
    words = ["$ref", "$id", "id", "$schema", "$anchor", "$defs", "format", "dependencies", "additionalItems"]
    for _ in range(400):
        damaged = random_schema(random, 2)
        damaged = damaged if isinstance(damaged, dict) else {}
        damaged[random.choice([*damaged, random.choice(words)])] = random.choice(junk)
        draft = {"$schema": f"http://json-schema.org/draft-0{random.choice('467')}/schema#"}
        schema = random.choice([damaged, draft | damaged, {"$ref": "#/x", "x": damaged}, {"not": damaged}])
        with contextlib.suppress(SchemaError):
            compiled = compile_schema(schema, extra_keys=random.random() < 0.5)
            assert isinstance(compiled.find_error(json.dumps(random.choice(INSTANCES))), str | None)
