"""The regexes for TGI stay small, since interegular's time grows with the square of their states."""

import json
import re

import interegular
import pytest

from bench.regexes import required_calls
from chatshim.grammar import compile_schema


@pytest.mark.parametrize("name", ["json_object", "hermes"])
def test_interegular_builds_a_small_automaton(name):
    grammar = compile_schema({"type": "object"}).grammar if name == "json_object" else required_calls(name)
    assert len(interegular.parse_pattern(grammar.regex).to_fsm().states) < 1500


def test_a_regex_takes_any_number_of_calls_with_optional_arguments_in_any_order():
    def call(**arguments):
        return f"<tool_call>\n{json.dumps({'name': 'read_file', 'arguments': arguments})}\n</tool_call>"

    grammar = required_calls("hermes")
    assert not grammar.regex_is_looser
    assert re.fullmatch(grammar.regex, "\n".join([call(path="a", limit=5, offset=2)] * 5))
    assert not re.fullmatch(grammar.regex, call(limit=5))
    assert not re.fullmatch(grammar.regex, call(path="a", limit=0))
