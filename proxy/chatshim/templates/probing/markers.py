"""The markers that a template writes, and those among them that end a turn."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from chatshim.templates.capabilities import TemplateCapabilities
from chatshim.templates.probing.trials import (
    REASONING,
    SECOND_CALL,
    Trials,
    between,
    chat,
    text_mark,
    value_mark,
)
from chatshim.templates.rendering.template import Template

_SHAPES = (
    r"<</?\w+>>",
    r"<[|｜][^<>\n]{1,60}>",
    r"</?[^\W\d][^<>\s\"'=]{0,60}>",
    r"</[|｜][^<>\s]{1,60}>",
    r"\[\|[^\[\]\s]{1,60}\|\]",
    r"\[/?[a-z]?[A-Z][A-Z0-9_ ]{1,40}\]",
    r"[\[\]][a-z!]?~[a-z!]{0,2}[\[\]]",
    r"｜\w{1,30}｜",
    r"◁[^◁▷\s]{1,40}▷",
)


def find_markers(template: Template, texts: Iterable[str]) -> list[str]:
    """The marker-like strings in the texts, in order and without repeats."""
    tokens = sorted(filter(str.strip, template.special_tokens.values()), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, tokens), *_SHAPES]))
    found = dict.fromkeys(marker for text in texts for marker in pattern.findall(text))
    return [marker for marker in found if "zq" not in marker]


def find_end_of_turn(trials: Trials, capabilities: TemplateCapabilities) -> list[str]:
    def markers(text: str) -> list[str]:
        return find_markers(trials.template, [text])

    gap = between(trials.render(capabilities, "uau"), text_mark(1), text_mark(2))
    user, answer = chat("ua")
    ending = between(trials.render(capabilities, [user, answer], generate=False), text_mark(1))
    reasoned = trials.render(capabilities, [user, replace(answer, reasoning=REASONING)], generate=False)
    inside_reply = markers(between(reasoned, REASONING, text_mark(1)))
    call_ending = between(trials.render(capabilities, "up", generate=False), value_mark(1 + SECOND_CALL))
    before_result = between(trials.render(capabilities, "uct"), value_mark(1), text_mark(2))

    closers = [marker for marker in markers(ending) or markers(gap) if marker not in inside_reply]
    # A marker that follows text but never a call only wraps the text, if a later one follows both.
    stops = [marker for marker in closers if marker in call_ending][:1] or closers[:1]
    if not closers and gap.strip():
        stops.append(gap.rstrip())

    opener = gap.partition(closers[0])[2] if closers else gap
    if opener.strip() and not markers(opener) and (closers or "\n" in gap.rstrip()):
        # Where plain words open a turn, a model may write them with no end marker. Mid-line they are prose.
        stops.append("\n" + opener.strip())

    if capabilities.renders_calls and not any(stop in call_ending + before_result for stop in stops):
        # A turn with calls ends in a marker of its own, or where the result's turn opens.
        own = (
            markers(call_ending)[-1:]
            if markers(ending)
            else markers(before_result.removeprefix(call_ending))[:1]
        )
        stops += [marker for marker in own if not marker.startswith("</")]
    return stops
