"""`nullable` and null keywords mean the same to the grammar and to the validator."""

import pytest

from chatshim.grammar import compile_schema
from tests.grammar.texts import accepts

PORT = {"$defs": {"port": {"type": "string"}}}
TO_PORT = {"$ref": "#/$defs/port"}


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        ({"type": "string", "nullable": True}, ['"a"', "null"], ["1"]),
        ({"type": "string", "nullable": False}, ['"a"'], ["null"]),
        ({"type": ["string", "null"], "enum": ["a"], "nullable": True}, ['"a"', "null"], ['"b"']),
        ({"const": "a", "nullable": True}, ['"a"', "null"], ['"b"']),
        ({"anyOf": [{"type": "string"}], "nullable": True}, ['"a"', "null"], ["1"]),
        ({"oneOf": [{"type": "string"}, {"type": "null"}], "nullable": True}, ['"a"', "null"], ["1"]),
        ({**PORT, **TO_PORT, "nullable": True}, ['"a"', "null"], ["1"]),
        ({**PORT, "allOf": [TO_PORT], "nullable": True}, ['"a"', "null"], ["1"]),
        ({"$ref": "#/parts/a", "parts": {"a": {"type": "string", "nullable": True}}}, ["null"], ["1"]),
        ({"type": "object", "properties": {"nullable": True}}, ['{"nullable":1}'], ["null"]),
        ({"type": "object", "properties": {"a": None}, "required": None}, ["{}", '{"a":1}'], ["1"]),
        ({"type": "string", "enum": None, "pattern": None, "$ref": None}, ['"a"'], ["null"]),
        ({"type": "array", "items": {"type": None, "anyOf": None}, "maxItems": None}, ["[1]"], ["1"]),
        ({"const": None}, ["null"], ["1"]),
    ],
)
def test_the_grammar_and_the_validator_agree(schema, allowed, refused):
    compiled = compile_schema(schema)
    for text in allowed + refused:
        assert accepts(compiled.root, text) == (compiled.find_error(text) is None) == (text in allowed), text
