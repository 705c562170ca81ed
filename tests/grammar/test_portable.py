import json

import jsonschema_rs
import pytest

from chatshim.grammar import portable_schema
from tests.corpus import shared_file

TEXT = {"type": "string"}
NODE = {"type": "object", "properties": {"next": {"$ref": "#"}}}


@pytest.mark.parametrize(
    ("schema", "loosened", "dropped"),
    [
        (TEXT | {"title": "T", "maxLength": 9}, TEXT | {"maxLength": 9}, ()),
        (TEXT | {"maxLength": 3000}, TEXT, ("#/maxLength",)),
        (TEXT | {"pattern": r"^\d{4}$"}, TEXT | {"pattern": "^[0-9]{4}$"}, ()),
        (TEXT | {"pattern": r"\w+"}, TEXT, ("#/pattern",)),
        ({"type": "integer", "minimum": 2, "maximum": 1}, {"type": "integer"}, ("#/minimum", "#/maximum")),
        ({"type": ["string", "null"]}, {"anyOf": [TEXT, {"type": "null"}]}, ()),
        ({"enum": ['a"b']}, {}, ("#/enum",)),
        ({"$ref": "#/$defs/a", "$defs": {"a": TEXT}}, TEXT, ()),
        (NODE, NODE | {"properties": {"next": {}}, "required": []}, ("#",)),
    ],
)
def test_what_is_kept_and_dropped(schema, loosened, dropped):
    assert portable_schema(schema) == (loosened, dropped)


def test_references_cannot_multiply_it_without_bound():
    doubling = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 9} for n in range(12)}
    loosened, dropped = portable_schema({"$ref": "#/$defs/0", "$defs": doubling | {"12": TEXT}})
    assert dropped and len(json.dumps(loosened)) < 50_000


def test_real_schemas_keep_their_valid_values_and_nothing_is_dropped_unsaid():
    tightened = set()
    for row in map(json.loads, shared_file("data/schemas.jsonl").read_text("utf-8").splitlines()):
        loosened, dropped = portable_schema(row["schema"])
        validator = jsonschema_rs.Draft202012Validator(loosened)
        for case in row["tests"]:
            if validator.is_valid(case["data"]):
                assert case["valid"] or dropped, row["name"]
            elif case["valid"]:
                tightened.add(row["name"])
    # It has `properties` with no `type`, which is taken to mean an object.
    assert tightened == {"Github_medium---o7200"}
