from tests.grammar import corpus


def test_validation_agrees_with_a_sample_of_the_corpus():
    pairs = corpus.compiled(11)
    assert len(pairs) >= 99
    for row, schema in pairs:
        for text, valid in corpus.instances(row):
            assert (schema.fault(text) is None) == valid, row["name"]
