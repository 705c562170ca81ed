"""Everything that the rest of chatshim needs to know about how one model replies."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chatshim.formats import grammars
from chatshim.formats.families import HARMONY_CALLS, HARMONY_THOUGHTS, TOOL_FAMILIES
from chatshim.formats.harmony import HarmonyReader
from chatshim.formats.notation import Notation
from chatshim.formats.reader import Reader
from chatshim.formats.syntax import MARKER, Spelling, Tags, Thinking
from chatshim.grammar.form import Node
from chatshim.request import Tool

_INNER_TOKEN = re.compile(r"｜\w+｜")
_VISIBLE = re.compile(r"\S|\Z")


@dataclass(frozen=True, eq=False)
class ReplyFormat:
    tool_format: str | None
    """None if the template has a tool syntax that cannot be read."""
    reasoning_format: str | None
    spelling: Spelling
    end_of_turn: tuple[str, ...]
    turn_starts: tuple[str, ...]
    """What a prompt ends with where the model's turn starts: after a user, then after a tool result."""
    efforts: Mapping[str, Mapping[str, Any]]

    @cached_property
    def notation(self) -> Notation:
        return Notation((self.spelling.calls or TOOL_FAMILIES["generic"]).syntax)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """The strings that the reader must see, each of which may be a single token."""
        calls, thoughts, wrapper = self.spelling.calls, self.spelling.thoughts, self.spelling.wrapper
        texts = [wrapper.open, wrapper.close, *self.spelling.silent]
        if thoughts:
            texts += [thoughts.open, thoughts.close]
        for syntax in calls.syntaxes if calls else ():
            texts += [syntax.before, syntax.call, syntax.between or "", syntax.after]
            if notation := syntax.arguments:
                texts.append(notation.pattern if isinstance(notation, Tags) else notation.quote)
        text = " ".join(texts).replace("$", " ")
        found = dict.fromkeys(MARKER.findall(text) + _INNER_TOKEN.findall(text))
        turn_opener = thoughts.turn_opener if thoughts else ""
        return tuple(marker for marker in found if marker != turn_opener and marker not in self.stops)

    @cached_property
    def stops(self) -> tuple[str, ...]:
        """The strings that end a reply."""
        calls, thoughts = self.spelling.calls, self.spelling.thoughts
        ends = [end for end in self.end_of_turn if not (thoughts and end in thoughts.close)]
        return tuple(
            dict.fromkeys(ends + [stop for part in (calls, thoughts) if part for stop in part.stops])
        )

    @property
    def open_thoughts(self) -> str:
        return self.spelling.thoughts.open if self.spelling.thoughts else ""

    @property
    def close_thoughts(self) -> str:
        return self.spelling.thoughts.close if self.spelling.thoughts else ""

    def switches(self, effort: str) -> dict[str, Any]:
        """The template variables for a `reasoning_effort`."""
        return dict(self.efforts.get(effort, {}))

    def thinking(self, prompt: str) -> Thinking:
        """The state in which a prompt leaves the thoughts. Only its last turn is looked at."""
        thoughts = self.spelling.thoughts
        if not thoughts:
            return "closed"
        end = prompt[-256:].rstrip()
        if end.endswith(thoughts.opener):
            return "open"
        if end.endswith(self.turn_starts):
            # Where closing the thoughts starts a new message, a template shuts them off with an empty block.
            shut = thoughts.turn_opener and end.endswith(thoughts.close + thoughts.open + thoughts.close)
            return "closed" if shut else "possible"
        start = prompt.rfind(self.turn_starts[0]) if self.turn_starts else -1
        if start < 0 or end.endswith(thoughts.closers):
            return "closed"
        at = start + len(self.turn_starts[0])
        while (first := _VISIBLE.search(prompt, at)) and prompt.startswith(thoughts.opener, first.start()):
            at = prompt.find(thoughts.closers[-1], first.start())
            if at < 0:
                return "open"
            at += len(thoughts.closers[-1])
        return "closed"

    def reader(
        self, thinking: Thinking, tools: Sequence[Tool], *, constrained: bool = False, continued: bool = False
    ) -> Reader:
        """A reader for one reply.

        `constrained`: the answer is held to a form such as JSON, so marker text inside it is content.
        `continued`: the prompt ends inside the model's own text, so no leading space or marker is dropped.
        """
        spelling = self.spelling
        return reader_for(spelling)(spelling, thinking, tools, constrained=constrained, continued=continued)

    def answer_grammar(
        self, tools: Sequence[Tool], *, required: bool, parallel: bool, answer: Node | None, extra_keys: bool
    ) -> tuple[Node, tuple[str, ...]]:
        """What may follow the thoughts, and the parts of the tools' schemas that it does not enforce."""
        return grammars.answer_grammar(
            self.spelling, tools, required=required, parallel=parallel, answer=answer, extra_keys=extra_keys
        )

    def with_thoughts(self, thinking: Thinking, node: Node) -> Node:
        """Free thoughts as the state allows, then `node`. The text may also end inside the thoughts."""
        return grammars.with_thoughts(self.spelling.thoughts, thinking, node)


def reader_for(spelling: Spelling) -> type[Reader]:
    calls = spelling.calls
    harmony = calls is HARMONY_CALLS or (calls is None and spelling.thoughts is HARMONY_THOUGHTS)
    return HarmonyReader if harmony else Reader
