"""Clients' regexes, choices, GBNF and Lark."""

import re

import pytest

from chatshim.grammar import Grammar, SchemaError, compile_choice, compile_gbnf, compile_lark, compile_regex
from chatshim.grammar.ir.nodes import text_without
from tests.grammar.texts import accepts

SUMS = """
// a comment
start: sum
?sum: term
    | sum ("+" | "-") term -> more
term: NUMBER | "(" sum ")" | NAME
NAME.2: "a".."c" ~ 2..3 | "pi"i
%import common.NUMBER
%ignore " "
"""

READ = [
    (compile_regex, r"(?i)yes|no\d{2}", ["YES", "no12"], ["yes!", "no1"]),
    (compile_regex, r"(?!ab)[a-c]{2}", ["ba"], ["ab"]),
    (compile_choice, ["a", "ab", 'q"\n', ""], ["a", "ab", 'q"\n', ""], ["b"]),
    (compile_gbnf, 'root ::= a_b+ # c\n  | "\\x41b"\na_b ::= [^a-y\\]] .', ["z\n", "Ab"], ["]a", "A"]),
    (compile_gbnf, 'root ::= root "x" | ("y"?)*', ["", "yyxx"], ["xy"]),
    (compile_gbnf, 'root ::= "ab"{1000,2500}', ["ab" * 1000, "ab" * 2500], ["ab" * 999, "ab" * 2501]),
    (compile_gbnf, 'root ::= "a" | stuck\nstuck ::= "b" stuck', ["a"], ["b"]),
    (compile_lark, 'start: "\t" ' + r'"\U0001F600\x41\d\\x41\"\n"', ['\t😀A\\d\\x41"\n'], ["\t"]),
    (compile_lark, SUMS, ["1 + (2.5-abc)", "PI"], ["1 +", "a b", "1 2"]),
    (compile_lark, 'start: ["x"] /[0-9]+/ %json {"enum": [true]}', ["x1true", "1true"], ["x1"]),
]


@pytest.mark.parametrize(("compile_text", "source", "good", "bad"), READ, ids=lambda value: str(value)[:20])
def test_a_constraint_means_the_same_once_printed(compile_text, source, good, bad):
    compiled = compile_text(source)
    reread = compile_gbnf(compiled.grammar.gbnf).root
    for text in good + bad:
        assert accepts(reread, text) == (text in good)
        if text in good or not compiled.grammar.regex_is_looser:
            assert bool(re.fullmatch(compiled.grammar.regex, text)) == (text in good)
    assert not any(map(compiled.find_error, good))
    assert not compiled.relaxed


def test_a_regex_and_a_choice_are_checked_too():
    doubled = compile_regex(r"(\w)\1")
    assert doubled.relaxed
    assert [bool(doubled.find_error(text)) for text in ("aa", "ab", "aaa")] == [False, True, True]
    assert "not one of" in compile_choice(["a"]).find_error("b")


DOUBLING = "".join(f'a{n} ::= a{n + 1} "x" | b{n}\nb{n} ::= a{n + 1} "y"\n' for n in range(40))


@pytest.mark.parametrize(
    ("compile_text", "source", "message"),
    [
        (compile_regex, "a{2,1}", "impossible repeat"),
        (compile_regex, "(a", "missing )"),
        (compile_regex, "(" * 500, "nested groups"),
        (compile_regex, None, "is a string"),
        (compile_choice, [], "one or more strings"),
        (compile_gbnf, 'start ::= "a"', "no rule 'root'"),
        (compile_gbnf, "root ::= other", "no rule 'other'"),
        (compile_gbnf, 'root ::= a "x" | "y"\na ::= "z"? root', "left-recursive"),
        (compile_gbnf, 'root ::= "a" root', "matches no text"),
        (compile_gbnf, '%llguidance {}\nstart: "a"', "not GBNF"),
        (compile_gbnf, 'root ::= "a"\n<think>', "token rules such as <think> are not supported"),
        (compile_gbnf, 'root ::= "a"{9999999999}', "impossible repeat"),
        (compile_gbnf, f'root ::= a0\n{DOUBLING}a40 ::= "z"', "alternatives are open"),
        (compile_lark, "start: A\n%declare A", "nothing else of Lark is supported) in line 2"),
        (compile_lark, 'start: "a"\nstart: "b"', "'start' is defined twice"),
        (compile_lark, 'start: %json {"const": NaN}', "needs a JSON Schema"),
        (compile_lark, r'start: "\UFFFFFFFF"', "a bad escape"),
        (compile_lark, r"start: /(a)\1/", "cannot be enforced"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_a_server_would_drop_or_die_on_is_refused(compile_text, source, message):
    with pytest.raises(SchemaError, match=re.escape(message)):
        compile_text(source)


@pytest.mark.parametrize("text", ["", "x", "aab", "aaab", "aabx", "ab", "aa\n", "bb", "abb", "aabaab"])
def test_free_text_stops_at_the_first_marker(text):
    markers = ("aab", "bb")
    node, expected = text_without(*markers), not any(marker in text for marker in markers)
    assert accepts(node, text) == bool(re.fullmatch(Grammar(node).regex, text)) == expected
