"""Finding and cutting markers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatshim import markers
from chatshim.markers import Markers, insert, marker_like

MARKERS = Markers(["<s>", "</s>", "<|end|>", "<|end|>x", "[INST]", "<<SYS>>", "x"], erased=["/think"])


@pytest.mark.parametrize(
    ("text", "cut"),
    [
        ("", ""),
        ("a < b > c, x[0]", "a < b > c, x[0]"),
        ("<s>", "<^s>"),
        ("a<s></s>[INST]", "a<^s><^/s>[^INST]"),
        ("<<s>", "<<^s>"),
        ("<<SYS>>", "<^<SYS>>"),
        ("<|end|", "<|end|"),
        ("<|e/thinknd|>", "<^|e/thinknd|>"),
        ("<b>/think", "<b>/think"),
    ],
)
def test_a_marker_is_cut_after_its_first_character(text, cut):
    assert insert("^", text, MARKERS.places(text)) == cut
    assert MARKERS.occur_in(text) == (cut != text)


@pytest.mark.parametrize(
    ("text", "places"),
    [("a <", [3]), ("a <|en \n", [3]), ("[IN", [1]), ("<<", [1, 2]), ("a <b", []), ("<s>", []), ("", [])],
)
def test_a_text_can_end_in_the_start_of_a_marker(text, places):
    assert MARKERS.unfinished(text) == places


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("plain", ["plain"]),
        ("<s>a<^s>", ["<s>a<", "s>"]),
        ("<|e^nd|>", ["<|e", "nd|>"]),
        ("<^|e^nd|>", ["<", "|end|>"]),
        ("a <^ b", ["a < b"]),
        ("^<s>^", ["<s>"]),
        ("<^<^s>[^INST]", ["<<", "s>[", "INST]"]),
    ],
)
def test_only_a_joint_inside_a_marker_parts_the_text(text, pieces):
    assert MARKERS.split(text, "^") == pieces


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["<", "<<SYS>>", "<|e", "nd|>", "[INST]", "s>", " " * 20, "<erased-word>"])))
def test_a_search_in_stretches_finds_the_same(words):
    text, sought = "".join(words), Markers(["<s>", "<|end|>", "[INST]", "<<SYS>>"], erased=["<erased-word>"])
    at_once = sought.places(text)
    for stretch in (1, 2, 9):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(markers, "STRETCH", stretch)
            assert sought.places(text) == at_once


def test_no_markers_are_found_nowhere():
    assert not Markers([], erased=["/think"]).occur_in("<s>/think")


def test_bracketed_words_are_marker_like_unless_they_are_html_or_numbers():
    assert marker_like("<|a|> <table> [1] [:] [INST] <a b> ◁think▷ <|a|>") == ["<|a|>", "[INST]", "◁think▷"]


@pytest.mark.parametrize(
    "marker",
    [
        "<<SYS>>",
        "]~!b[",
        "[e~[",
        "[gMASK]",
        "[control_8]",
        "[|user|]",
        "<[fim-prefix]>",
        '<|"|>',
        "<｜a b｜>",
    ],
)
def test_each_familys_markers_are_found_whole_and_code_is_not(marker):
    assert marker_like(f'a["key"] < b[0] {marker} > c') == [marker]
