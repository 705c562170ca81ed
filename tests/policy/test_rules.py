"""The list of rules agrees with the source and with the manual."""

import ast
from pathlib import Path

import chatshim
from chatshim.policy.rules import RULES
from chatshim.request import Change
from tests.policy import rule_table

LISTED = [name for group in RULES.values() for name in group]


def recorded_rules():
    for path in Path(chatshim.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(ast.Name("Change") | ast.Attribute(attr="Change"), arguments):
                    is_literal = arguments and isinstance(arguments[0], ast.Constant)
                    assert is_literal, f"{path}:{node.lineno} must name its rule first, as a string literal"
                    yield arguments[0].value
                case ast.Call(ast.Attribute(ast.Name("Change"), constructor), arguments):
                    yield getattr(Change, constructor)(*["text"] * len(arguments)).rule


def test_the_list_holds_each_recorded_rule_once_and_no_other():
    assert sorted(LISTED) == sorted(set(recorded_rules()))


def test_the_manual_shows_the_list():
    assert rule_table.PAGE.read_text(encoding="utf-8") == rule_table.generated()
