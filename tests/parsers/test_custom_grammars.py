"""A custom tool's grammar holds its input, in every call format."""

import pytest

from chatshim.api.custom_tools import custom_arguments, custom_input, read_custom_tool
from chatshim.grammar import compile_arguments
from chatshim.parsers import TOOL_FORMATS
from tests.grammar.texts import accepts
from tests.parsers.replies import named
from tests.parsers.test_grammars import grammar, replies, written

EDITS = r"""
start: "BEGIN" LF edit+ "END" LF?
edit: "File: " /.+/ LF (("+" | "-" | " ") /.*/ LF)+
%import common.LF
"""
CASES = {
    "lark": ("lark", EDITS, 'BEGIN\nFile: a.py\n-print("\\n")\n+\tpass\nEND', "BEGIN\nFile: a.py\nEND"),
    "regex": ("regex", r'\d+( "[a-z\\]+")?', '12 "a\\b"', "twelve"),
}


def custom(syntax, definition):
    form = {"type": "grammar", "syntax": syntax, "definition": definition}
    return read_custom_tool({"name": "edit", "format": form}, "tools[0]")


@pytest.mark.parametrize("family", TOOL_FORMATS)
@pytest.mark.parametrize(("syntax", "definition", "valid", "invalid"), CASES.values(), ids=CASES)
def test_the_grammar_allows_only_valid_input(family, syntax, definition, valid, invalid):
    form, tool = named(family), custom(syntax, definition)
    node = grammar(form, [tool], parallel=False)
    assert accepts(node, written(form, ("edit", {"input": valid})))
    assert not accepts(node, written(form, ("edit", {"input": invalid})))
    for text, reply in replies(form, node, 5, tools=[tool]):
        ((_, arguments),) = reply.raw_calls
        assert compile_arguments(tool).find_error(custom_arguments(custom_input(arguments))) is None, text


@pytest.mark.parametrize(("syntax", "definition", "valid", "invalid"), CASES.values(), ids=CASES)
def test_input_is_checked_too(syntax, definition, valid, invalid):
    fault = compile_arguments(custom(syntax, definition)).find_error
    assert fault(custom_arguments(valid)) is None
    assert fault(custom_arguments(invalid)).startswith("/input: it does not")
    assert "input" in fault("{}")


def test_a_recursive_grammar_is_enforced_at_any_depth():
    form, tool = named(), custom("lark", 'start: "(" start? ")"')
    node, deep = grammar(form, [tool]), "(" * 9 + ")" * 9
    assert accepts(node, written(form, ("edit", {"input": deep})))
    assert not accepts(node, written(form, ("edit", {"input": deep[1:]})))
    assert compile_arguments(tool).find_error(custom_arguments(deep)) is None
