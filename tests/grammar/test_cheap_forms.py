"""The forms that make a grammar cheap for xgrammar allow the same texts as the plain ones."""

import itertools

import pytest

from chatshim.grammar import Grammar, compile_gbnf, compile_schema
from chatshim.grammar.ir.nodes import text_without
from tests.grammar.texts import accepts


def as_written(grammar):
    return compile_gbnf(grammar.gbnf).root


@pytest.mark.parametrize("blanks", [" ", "\t", " \t"])
def test_every_indent_up_to_the_limit_is_the_models_choice(blanks):
    root = as_written(compile_schema({"type": "object"}).grammar)
    allowed = [width for width in range(50) if accepts(root, "{\n" + (blanks * 50)[:width] + "}")]
    assert allowed == list(range(41))


@pytest.mark.parametrize("markers", [["<ab>"], ["<｜a>", "\n<b"]])
def test_free_text_with_a_shared_class_avoids_exactly_its_markers(markers):
    root, letters = as_written(Grammar(text_without(*markers))), sorted({*"".join(markers), "é"})
    for text in map("".join, itertools.product(letters, repeat=4)):
        assert accepts(root, text) == all(marker not in text for marker in markers), text


def test_a_longer_marker_adds_no_class_for_which_the_whole_vocabulary_is_tried():
    assert Grammar(text_without("</parameter>")).gbnf.count("[^") == 2
