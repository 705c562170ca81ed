"""Seeded property tests of every family's reader."""

import json
import random

import pytest

from chatshim.markers import MARKER
from chatshim.parsers import TOOL_FORMATS
from chatshim.request import ToolCall
from tests.parsers.replies import TOOLS, named, read_pieces

SCRAPS = [
    *"{}[]()<>\"'\\,:=; \n\té😀x7",
    "\\u00",
    "true",
    "None",
    '"name"',
    '"arguments"',
    "tide",
    "port",
    "now",
]


def random_cuts(rng, text):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.choice([1, 3, len(text) // 3 + 1])))
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def random_text(rng):
    return "".join(rng.choices(SCRAPS, k=rng.randrange(6)))


def random_value(rng, depth=0):
    makers = [lambda: random_text(rng), lambda: rng.choice([0, -7, 2.5, 1e30, True, False, None])]
    if depth < 3:
        makers.append(lambda: [random_value(rng, depth + 1) for _ in range(rng.randrange(3))])
        makers.append(
            lambda: {random_text(rng): random_value(rng, depth + 1) for _ in range(rng.randrange(3))}
        )
    return rng.choice(makers)()


def random_reply(rng, form):
    """A well-formed reply with thoughts, and the calls in it."""
    choices = [
        ("now", {}),
        ("tide", {"port": random_text(rng)}),
        ("plan", {"route": {"a": random_value(rng)}}),
    ]
    calls = rng.choices(choices, k=1 if form.tool_format == "harmony" else rng.randint(1, 3))
    made = [ToolCall(f"call0000{i}", name, json.dumps(args)) for i, (name, args) in enumerate(calls)]
    return f"{form.open_reasoning}Hm <.{form.close_reasoning}{form.notation.write_calls(made)}", calls


@pytest.mark.parametrize("family", TOOL_FORMATS)
def test_any_cut_gives_the_calls_and_no_marker(family):
    form, rng = named(family), random.Random(family)
    for _ in range(60):
        text, calls = random_reply(rng, form)
        reply = read_pieces(form, random_cuts(rng, text), constrained=rng.random() < 0.3)
        assert (reply.calls, reply.text, reply.reasoning) == (calls, "", "Hm <."), text
        assert not reply.unfinished


@pytest.mark.parametrize("family", TOOL_FORMATS)
def test_a_reply_that_a_limit_cuts_leaks_no_marker_and_admits_a_broken_call(family):
    form = named(family)
    text, calls = random_reply(random.Random(family), form)
    markers = MARKER.findall(text)
    for length in range(len(text)):
        reply = read_pieces(form, [text[:length]], cut=True)
        assert not any(marker in reply.text + reply.reasoning for marker in markers), text[:length]
        if not reply.unfinished:
            assert reply.calls == calls[: len(reply.calls)], text[:length]


@pytest.mark.parametrize("family", TOOL_FORMATS)
def test_damaged_replies_read_the_same_however_they_are_cut(family):
    form, rng = named(family), random.Random(family)
    for _ in range(150):
        pieces = random_cuts(rng, random_reply(rng, form)[0])
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(pieces))
            pieces[at : at + rng.randrange(2)] = [rng.choice([*SCRAPS, *form.markers, *pieces, " " * 20])]
        text = "".join(pieces)
        options = {option: rng.random() < 0.2 for option in ("constrained", "continued", "cut")}
        state = rng.choice(["open", "possible", "closed"]), rng.choice([TOOLS, TOOLS, []])
        whole = read_pieces(form, [text], *state, **options)
        assert read_pieces(form, text, *state, **options) == whole, text
        assert read_pieces(form, random_cuts(rng, text), *state, **options) == whole, text


@pytest.mark.parametrize("family", [family for family in TOOL_FORMATS if family != "harmony"])
def test_text_is_never_lost_in_silence(family):
    form, rng = named(family, "none"), random.Random(family)
    scraps = [
        scrap
        for scrap in (*SCRAPS, *form.markers)
        if scrap not in ("tide", "now", *form.output_syntax.ignored)
    ]
    for _ in range(100):
        text = "".join(rng.choices(scraps, k=12))
        reply = read_pieces(form, random_cuts(rng, text))
        assert reply.text == text or reply.raw_calls or (reply.unreadable and text.startswith(reply.text))
