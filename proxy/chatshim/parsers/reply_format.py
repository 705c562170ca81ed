"""Everything that the rest of chatshim needs to know about how one model replies."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chatshim.grammar.ir.nodes import Node
from chatshim.markers import marker_like
from chatshim.parsers.call_writer import CallWriter
from chatshim.parsers.families import HARMONY_CALLS, HARMONY_REASONING, TOOL_FAMILIES
from chatshim.parsers.grammars import reply
from chatshim.parsers.harmony import HarmonyParser
from chatshim.parsers.output_parser import OutputParser
from chatshim.parsers.syntax import SLOT, OutputSyntax, ReasoningState, Tags
from chatshim.request import Tool

_VISIBLE = re.compile(r"\S|\Z")


@dataclass(frozen=True, eq=False)
class ReplyFormat:
    tool_format: str | None
    """None if the template has a tool syntax that cannot be read."""
    reasoning_format: str | None
    output_syntax: OutputSyntax
    end_of_turn: tuple[str, ...]
    turn_starts: tuple[str, ...]
    """What a prompt ends with where the model's turn starts: after a user, then after a tool result."""
    efforts: Mapping[str, Mapping[str, Any]]

    @cached_property
    def notation(self) -> CallWriter:
        return CallWriter((self.output_syntax.calls or TOOL_FAMILIES["generic"]).syntax)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """The strings that the reader must see, each of which may be a single token."""
        calls, reasoning, wrapper = (
            self.output_syntax.calls,
            self.output_syntax.reasoning,
            self.output_syntax.wrapper,
        )
        texts = [wrapper.open, wrapper.close, *self.output_syntax.silent]
        if reasoning:
            texts += [reasoning.open, reasoning.close]
        for syntax in calls.syntaxes if calls else ():
            texts += [syntax.before, syntax.call, syntax.between or "", syntax.after]
            if notation := syntax.arguments:
                texts.append(notation.pattern if isinstance(notation, Tags) else notation.quote)
        found = marker_like(SLOT.sub("\n", "\n".join(texts)))
        turn_opener = reasoning.turn_opener if reasoning else ""
        return tuple(marker for marker in found if marker != turn_opener and marker not in self.stops)

    @cached_property
    def stops(self) -> tuple[str, ...]:
        """The strings that end a reply."""
        calls, reasoning = self.output_syntax.calls, self.output_syntax.reasoning
        ends = [end for end in self.end_of_turn if not (reasoning and end in reasoning.close)]
        return tuple(
            dict.fromkeys(ends + [stop for part in (calls, reasoning) if part for stop in part.stops])
        )

    @property
    def open_reasoning(self) -> str:
        return self.output_syntax.reasoning.open if self.output_syntax.reasoning else ""

    @property
    def close_reasoning(self) -> str:
        return self.output_syntax.reasoning.close if self.output_syntax.reasoning else ""

    def switches(self, effort: str) -> dict[str, Any]:
        """The template variables for a `reasoning_effort`."""
        return dict(self.efforts.get(effort, {}))

    def thinking(self, prompt: str) -> ReasoningState:
        """The state in which a prompt leaves the thoughts. Only its last turn is looked at."""
        reasoning = self.output_syntax.reasoning
        if not reasoning:
            return "closed"
        end = prompt[-256:].rstrip()
        if end.endswith(reasoning.opener):
            return "open"
        if end.endswith(self.turn_starts):
            # Where closing the thoughts starts a new message, a template shuts them off with an empty block.
            shut = reasoning.turn_opener and end.endswith(reasoning.close + reasoning.open + reasoning.close)
            return "closed" if shut else "possible"
        start = prompt.rfind(self.turn_starts[0]) if self.turn_starts else -1
        if start < 0 or end.endswith(reasoning.closers):
            return "closed"
        at = start + len(self.turn_starts[0])
        while (first := _VISIBLE.search(prompt, at)) and prompt.startswith(reasoning.opener, first.start()):
            at = prompt.find(reasoning.closers[-1], first.start())
            if at < 0:
                return "open"
            at += len(reasoning.closers[-1])
        return "closed"

    def parser(
        self,
        thinking: ReasoningState,
        tools: Sequence[Tool],
        *,
        constrained: bool = False,
        continued: bool = False,
    ) -> OutputParser:
        """A reader for one reply.

        `constrained`: the answer is held to a form such as JSON, so marker text inside it is content.
        `continued`: the prompt ends inside the model's own text, so no leading space or marker is dropped.
        """
        output_syntax = self.output_syntax
        return parser_for(output_syntax)(
            output_syntax, thinking, tools, constrained=constrained, continued=continued
        )

    def answer_grammar(
        self, tools: Sequence[Tool], *, required: bool, parallel: bool, answer: Node | None, extra_keys: bool
    ) -> tuple[Node, tuple[str, ...]]:
        """What may follow the thoughts, and the parts of the tools' schemas that it does not enforce."""
        return reply.answer_grammar(
            self.output_syntax,
            tools,
            required=required,
            parallel=parallel,
            answer=answer,
            extra_keys=extra_keys,
        )

    def with_reasoning(self, thinking: ReasoningState, node: Node) -> Node:
        """Free thoughts as the state allows, then `node`. The text may also end inside the thoughts."""
        return reply.with_reasoning(self.output_syntax.reasoning, thinking, node)


def parser_for(output_syntax: OutputSyntax) -> type[OutputParser]:
    calls = output_syntax.calls
    harmony = calls is HARMONY_CALLS or (calls is None and output_syntax.reasoning is HARMONY_REASONING)
    return HarmonyParser if harmony else OutputParser
