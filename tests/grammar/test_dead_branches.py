import re

from chatshim.grammar import compile_schema
from tests.grammar import corpus


def test_a_part_that_matches_nothing_still_has_a_regex():
    (row,) = (row for row in corpus.rows() if row["name"] == "Handwritten---allany2")
    schema = compile_schema(row["schema"])
    assert re.compile(schema.grammar.regex)
    assert schema.grammar.regex_is_looser
