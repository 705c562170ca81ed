"""Finds the markers that a template writes, and the stop strings that end the model's turn."""

import re
from collections.abc import Iterable
from functools import partial

from chatshim import samples
from chatshim.markers import MARKER
from chatshim.templates.probing.prober import Prober, between
from chatshim.templates.rendering.template import Template


def find_markers(template: Template, texts: Iterable[str]) -> list[str]:
    """Returns the marker-like strings in the texts, in order and without repeats."""
    tokens = sorted(filter(str.strip, template.special_tokens.values()), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, tokens), MARKER.pattern]))
    found = dict.fromkeys(marker for text in texts for marker in pattern.findall(text))
    return [marker for marker in found if "zq" not in marker]


def find_end_of_turn(prober: Prober) -> list[str]:
    """Returns the strings that end an assistant turn, whether it holds text or calls."""

    def markers(text: str) -> list[str]:
        return find_markers(prober.template, [text])

    finished = partial(prober.render, add_generation_prompt=False)
    answer, next_turn = samples.text(1), samples.text(2)
    gap = between(prober.render("uau"), answer, next_turn)
    ending = between(finished("ua"), answer)
    inside_reply = markers(between(finished(samples.chat("ua", reasoning=True)), samples.REASONING, answer))
    call_ending = between(finished("up"), samples.argument(1 + samples.SECOND_CALL))
    before_result = between(prober.render("uct"), samples.argument(1), next_turn)

    closers = [marker for marker in markers(ending) or markers(gap) if marker not in inside_reply]
    # A marker that follows text but never a call only wraps the text, if a later one follows both.
    stops = [marker for marker in closers if marker in call_ending][:1] or closers[:1]
    if not closers and gap.strip():
        stops.append(gap.rstrip())

    opener = gap.partition(closers[0])[2] if closers else gap
    if opener.strip() and not markers(opener) and (closers or "\n" in gap.rstrip()):
        # Where plain words open a turn, a model may write them with no end marker. Mid-line they are prose.
        stops.append("\n" + opener.strip())

    if prober.capabilities.renders_calls and not any(stop in call_ending + before_result for stop in stops):
        # A turn with calls ends in a marker of its own, or where the result's turn opens.
        result_opener = before_result.removeprefix(call_ending)
        own = markers(call_ending)[-1:] if markers(ending) else markers(result_opener)[:1]
        stops += [marker for marker in own if not marker.startswith("</")]
    return stops
