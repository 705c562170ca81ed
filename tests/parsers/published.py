"""Turns with calls, as the published templates write them."""

import json
from functools import cache

from chatshim.parsers import detect_format
from chatshim.parsers.detection.derive import shared_start
from chatshim.request import Message, ToolCall
from chatshim.templates import ChatFormat
from tests.parsers.replies import TOOLS
from tests.templates.published import published

QUESTION = Message("user", "When is high water?")
AWKWARD = ' "Brest", it\'s {a: [1]} & <b>é😀</b>\n\tC:\\dir ) '
CASES = {
    "one": [("tide", {"port": "Brest"})],
    "several": [("tide", {"port": "Brest"}), ("tide_table", {"port": "Cork"}), ("tide", {"port": "Hull"})],
    "no arguments": [("now", {})],
    "nested": [
        ("plan", {"route": {"via": [1, -2.5, True, None, {"a b": "c"}]}, "stops": ["x", "7"], "night": False})
    ],
    "numeric string": [("tide", {"port": "7", "days": 7})],
    "empty string": [("tide", {"port": ""})],
    "awkward string": [("tide", {"port": AWKWARD})],
}


@cache
def formats(name):
    chat = ChatFormat(published(name))
    return chat, detect_format(chat)


def render(name, *turns, generate=False, variables=None, **options):
    chat, form = formats(name)
    fitted = chat.fit([QUESTION, *turns], TOOLS, form.notation)
    return chat.render(fitted, add_generation_prompt=generate, variables=variables or {}, **options)


def written(name, turn):
    """The model's own part of a rendered turn."""
    form = formats(name)[1]
    plain, text = (render(name, t).rpartition(QUESTION.content)[2] for t in (Message("assistant", "Z"), turn))
    header = plain.partition("Z")[0].removesuffix(form.output_syntax.wrapper.open)
    if form.open_reasoning:
        header = header.partition(form.open_reasoning.strip())[0]
    text = text.removeprefix(shared_start(header, text))
    # Some templates go on after the turn, and one writes no end to a turn that holds calls.
    return text.removesuffix(plain.partition("Z")[2].partition(form.stops[0])[2]).partition(form.stops[0])[0]


def turn_of(calls, content="", reasoning=None):
    made = tuple(ToolCall(f"call0000{i}", name, json.dumps(args)) for i, (name, args) in enumerate(calls))
    return Message("assistant", content, reasoning=reasoning, tool_calls=made)
