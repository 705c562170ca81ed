import re

from chatshim.grammar import compile_schema
from tests.grammar import corpus


def test_validation_agrees_with_a_sample_of_the_corpus():
    pairs = corpus.compiled(11)
    assert len(pairs) >= 99
    for row, schema in pairs:
        for text, valid in corpus.instances(row):
            assert (schema.find_error(text) is None) == valid, row["name"]


def test_a_part_that_matches_nothing_still_has_a_regex():
    (row,) = (row for row in corpus.rows() if row["name"] == "Handwritten---allany2")
    schema = compile_schema(row["schema"])
    assert re.compile(schema.grammar.regex)
    assert schema.grammar.regex_is_looser
