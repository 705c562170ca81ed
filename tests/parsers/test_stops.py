import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatshim.parsers.stream.stops import Stops

WORDS = st.text("ab<", min_size=1, max_size=4)


def passed(stops, pieces, **options):
    cutter, text = Stops(tuple(stops), **options), ""
    for piece in pieces:
        text += cutter.feed(piece)
        if cutter.matched is not None:
            break
    return text + cutter.rest()


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(WORDS, max_size=4), st.lists(WORDS, max_size=8))
def test_a_text_ends_before_the_first_stop_to_be_complete(stops, pieces):
    text = expected = "".join(pieces)
    for end in reversed(range(len(text) + 1)):
        if lengths := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(lengths)]
    assert passed(stops, pieces) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("a<end>", "a"), ("a<end>b", "a<end>b"), ("<end>a<end>", "<end>a"), ("a<en", "a<en"), ("a<<end>", "a<")],
)
def test_a_trailer_goes_only_from_the_very_end(text, expected):
    assert passed(["<end>"], [text], only_at_end=True) == expected
    assert passed(["<end>"], text, only_at_end=True) == expected
