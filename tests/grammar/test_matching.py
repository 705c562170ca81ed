"""Patterns are checked rightly, whichever engine runs them, and what they may cost is limited."""

import json
import random
import re

import pytest

from chatshim.grammar import SchemaError, compile_regex, compile_schema
from chatshim.grammar.limits import Budget
from chatshim.grammar.matching.bit_matcher import BitMatcher
from chatshim.grammar.matching.patterns import TOO_SLOW

ATOMS = ["a", "b", "ab", ".", "[ab]", "[^a]", r"\w", r"\s", "(?i:A)"]
ASSERTIONS = ["^", r"\Z", r"\b", "(?<=a)", "(?<!b)", "(?m:^)", "(?m:$)"]
COUNTS = ["", "", "", "?", "*", "+", "{2}", "{0,2}", "{2,}", "{1,30}", "*?"]


def random_pattern(rng, depth):
    def part():
        if rng.random() < 0.15:
            return rng.choice(ASSERTIONS)
        if not depth or rng.random() < 0.6:
            return f"(?:{rng.choice(ATOMS)}){rng.choice(COUNTS)}"
        opening = rng.choice(["(", "(?:", "(?=", "(?!"])
        return f"{opening}{random_pattern(rng, depth - 1)}){rng.choice(COUNTS) * (opening in '(?:')}"

    return "|".join("".join(part() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 2)))


@pytest.mark.parametrize("form", ["{}", r"\A(?:{})\Z", r"(?P<x>[ab]+)(?:{})(?P=x)"])
def test_the_bit_matcher_agrees_with_pythons_engine(form):
    rng, verdicts = random.Random(form), set()
    for _ in range(200):
        source = form.format(random_pattern(rng, 2))
        ours, theirs = BitMatcher(source, Budget(), None), re.compile(source)
        for _ in range(10):
            text = "".join(rng.choices("aaabb \n", k=rng.randint(0, 6)))
            verdicts.add(verdict := ours.search(text, lambda: None))
            assert verdict == bool(theirs.search(text)), (source, text)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"\p{L}[\p{L} ]{0,99}", "Zoë 李", "Zoë 3"),
        (r"\p{L}{1,5000}", "é" * 5000, "é" * 5001),
        (r"\p{Script=Greek}{2,300}", "αβ", "ab"),
        (r"[^\P{Lu}É]{1,99}", "AÖ", "AÉ"),
        (r"(?=.*\d)(?!.*\bno\b)[\p{L}\d ]{4,200}", "café 1", "no 12"),
        (r"(['`])\p{L}{1,99}\1", "'é'", "'é`"),
        (r"[\s\S]{1,100000}", "x\n" * 20_000, ""),
        (r"(\w+\s?)*", "word " * 20_000, "word " * 20_000 + "!"),
    ],
    ids=lambda value: value[:20],
)
def test_ordinary_patterns_work_however_large_their_automata(pattern, good, bad):
    for compiled, reply in [
        (compile_regex(pattern), str),
        (compile_schema({"pattern": f"^{pattern}$"}), json.dumps),
    ]:
        assert compiled.find_error(reply(good)) is None
        assert "does not match" in compiled.find_error(reply(bad))


def test_patterns_for_keys_are_refused_past_their_limit():
    def keyed(count):
        return {"patternProperties": {rf"^{n}\p{{L}}{{1,64}}$": {"type": "null"} for n in range(count)}}

    assert compile_schema(keyed(2)).find_error('{"1é": 1}')
    with pytest.raises(SchemaError, match="#/patternProperties: the patterns for keys would take over"):
        compile_schema(keyed(100))


@pytest.mark.parametrize(
    ("schema", "instance"),
    [
        ({"not": {"pattern": r"(.*)(.*)\1\2c"}}, "ab" * 20_000),
        ({"patternProperties": {"(?=[ab]*a[ab]{9}c)": True}}, {"ab" * 20_000: 1}),
    ],
    ids=["value", "key"],
)
def test_a_search_that_is_too_costly_makes_the_reply_invalid(schema, instance):
    assert compile_schema(schema).find_error(json.dumps(instance)) == TOO_SLOW
