"""The grammar and the validator read each spelling of a pattern in the same way."""

import json

import pytest

from chatshim.grammar import compile_regex, compile_schema
from chatshim.grammar.readers.regex_dialects import standard
from tests.grammar.texts import accepts

SPELLINGS = [
    (r"(?s).\.[.]", "\n..", "\n\n."),
    (r"(?s:(.)).", "\na", "\n\n"),
    (r"(a(?s).).", "a\na", "a\n\n"),
    (r"(?s)(?-s:.).", "a\n", "\n\n"),
    (r"\<b[\>]\é", "<b>é", "bé"),
    (r"\\<\a", "\\<\a", "<\a"),
    (r"\[[^]]+]", "[ab]", "[a]]"),
    (r"[]a]+", "]a", "b"),
    (r"[^][ab]", "\na", "a"),
    (r"[[:alpha:][:digit:]-]+", "a-1", "a]"),
    (r"[[:punct:]][^[:space:]]", "[a", "a "),
    (r"[\w-.][a-\d][\p{L}-]", "--é", "-bé"),
    (r"\${a}b{1, 2}", "${a}b{1, 2}", "${a}b"),
    (r"\A(?P<x>a){,2}\Z", "aa", "aaa"),
]


@pytest.mark.parametrize(("pattern", "good", "bad"), SPELLINGS)
def test_a_pattern_means_the_same_wherever_it_stands(pattern, good, bad):
    anchored = f"^(?:{pattern})$"
    uses = [
        (compile_regex(pattern), str),
        (compile_schema({"pattern": anchored}), lambda text: json.dumps(text, ensure_ascii=False)),
        (
            compile_schema({"patternProperties": {anchored: True}, "additionalProperties": False}),
            lambda text: json.dumps({text: 1}, ensure_ascii=False),
        ),
    ]
    for compiled, reply in uses:
        assert not compiled.relaxed
        for text in (good, bad):
            assert (
                accepts(compiled.root, reply(text))
                == (not compiled.find_error(reply(text)))
                == (text == good)
            )
    assert standard(standard(pattern)) == standard(pattern)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"), [("(?P<x>.)(?P=x)", "aa", "ab"), (r"(?m)^a$\n?", "a\n", "b\na")]
)
def test_a_pattern_that_is_left_to_validation_must_match_the_whole_reply(pattern, good, bad):
    compiled = compile_regex(pattern)
    assert compiled.find_error(good) is None
    assert compiled.find_error(bad)
