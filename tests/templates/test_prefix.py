"""On every published template, a session's next prompt extends the last one and what the model generated.

The model is taken to write a turn as its template does. Its reply is parsed, and returned as by a client.
"""

import re
from os.path import commonprefix
from pathlib import Path

import pytest

from chatshim.request import Message, ToolCall
from tests.parsers.published import formats, turn_of
from tests.parsers.replies import TOOLS, read_pieces
from tests.templates.published import ROWS

TIDE = ("tide", {"days": 2, "port": 'Brést, "the Goulet"\n at dawn'})
PLAN = ("plan", {"depth": 1.0, "night": False, "route": {"via": [2.5, True, {"a": "c"}]}, "stops": ["x"]})
STEPS = [([TIDE], ""), ([PLAN], ""), ([TIDE], "Let me look."), ([TIDE, PLAN], ""), ([("now", {})], "")]
OPENING = [Message("system", "Be brief."), Message("user", "When is high water?")]

MANUAL = (Path(__file__).parents[2] / "docs/templates.md").read_text(encoding="utf-8")
LISTED = MANUAL.partition("### Templates that cannot keep a turn")[2].partition("\n#")[0]
CANNOT_KEEP = set(re.findall(r"`([^`]+)`", LISTED)) & set(ROWS)


class Session:
    def __init__(self, name, effort):
        self.chat, self.form = formats(name)
        self.variables, self.messages = self.form.switches(effort), [*OPENING]

    def prompt(self, *more, generate=True):
        fitted = self.chat.fit([*self.messages, *more], TOOLS, self.form.notation)
        return self.chat.render(fitted, variables=self.variables, add_generation_prompt=generate)

    def step(self, calls, text):
        """Adds a turn and what follows it. Returns the text that the server must then read again."""
        prompt = self.prompt()
        thinking = self.form.thinking(prompt)
        turn = turn_of(calls, text, None if thinking == "closed" else "I need the tide.")
        for place, call in enumerate(turn.tool_calls):
            call.id = f"call{len(self.messages):04}{place}"
        # Some templates write a final turn in another way than one that is followed.
        rendered = (self.prompt(turn, generate=False), self.prompt(turn, *following(turn)))
        generated = next((each for each in rendered if each.startswith(prompt)), None)
        if generated is None:
            return unshared(prompt, rendered[1])
        generated = generated.removeprefix(prompt)
        for stop in self.form.stops:
            generated = generated.partition(stop)[0]

        reply = read_pieces(self.form, [generated], thinking)
        made = tuple(ToolCall(id, *call) for id, call in zip(reply.ids, reply.raw_calls, strict=True))
        turn = Message("assistant", reply.text, reasoning=reply.reasoning or None, tool_calls=made)
        self.messages += [turn, *following(turn)]
        return unshared(prompt + generated, self.prompt())


def following(turn):
    results = [Message("tool", "Noon.", tool_call_id=call.id) for call in turn.tool_calls]
    return results or [Message("user", "And tomorrow?")]


def unshared(cached, prompt):
    return cached[len(commonprefix([cached, prompt])) :]  # noqa: RUF071 (these are texts, not paths)


@pytest.mark.parametrize("name", ROWS)
def test_each_step_of_a_tool_loop_extends_the_last_unless_the_manual_lists_the_template(name):
    sessions = {effort: Session(name, effort) for effort in ("high", "none")}
    read_again = [
        (effort, step, text[:80])
        for effort, session in sessions.items()
        for step in STEPS
        if (text := session.step(*step))
    ]
    assert bool(read_again) == (name in CANNOT_KEEP), read_again


@pytest.mark.parametrize("name", ["glm-4", "openchat-3.5", "jamba-1.6"])
def test_the_space_before_an_answer_is_not_written_twice(name):
    session = Session(name, "none")
    assert not session.step([], "At noon.")
    assert session.messages[-2].content[0].isspace()


def test_a_call_from_elsewhere_gets_no_empty_reasoning():
    turn = turn_of([TIDE])
    assert Session("qwen-3", "none").prompt(turn, *following(turn)).count("<think>") == 1
