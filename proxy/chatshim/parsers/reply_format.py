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
    """The template variables for each `reasoning_effort`."""

    @cached_property
    def notation(self) -> CallWriter:
        return CallWriter((self.output_syntax.calls or TOOL_FAMILIES["generic"]).syntax)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """The strings that the parser must see, each of which may be a single token."""
        output = self.output_syntax
        calls, reasoning, wrapper = output.calls, output.reasoning, output.wrapper
        texts = [wrapper.open, wrapper.close, *output.ignored, self.open_reasoning, self.close_reasoning]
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
        ends += [stop for part in (calls, reasoning) if part for stop in part.stops]
        return tuple(dict.fromkeys(ends))

    @property
    def open_reasoning(self) -> str:
        return self.output_syntax.reasoning.open if self.output_syntax.reasoning else ""

    @property
    def close_reasoning(self) -> str:
        return self.output_syntax.reasoning.close if self.output_syntax.reasoning else ""

    def switches(self, effort: str) -> dict[str, Any]:
        return dict(self.efforts.get(effort, {}))

    def thinking(self, prompt: str) -> ReasoningState:
        """Returns the state in which a prompt's last turn leaves the reasoning."""
        reasoning = self.output_syntax.reasoning
        if not reasoning:
            return "closed"
        end = prompt[-256:].rstrip()
        if end.endswith(reasoning.opener):
            return "open"
        if end.endswith(self.turn_starts):
            # Where closing the reasoning starts a new message, a template disables it with an empty block.
            empty_block = reasoning.close + reasoning.open + reasoning.close
            return "closed" if reasoning.turn_opener and end.endswith(empty_block) else "possible"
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
        state: ReasoningState,
        tools: Sequence[Tool],
        *,
        constrained: bool = False,
        continued: bool = False,
    ) -> OutputParser:
        """Returns a parser for one reply.

        `constrained`: the answer is constrained, to JSON for example, so a marker inside it is content.
        `continued`: the prompt ends inside the model's own text, so no leading space or marker is dropped.
        """
        parser = parser_for(self.output_syntax)
        return parser(self.output_syntax, state, tools, constrained=constrained, continued=continued)

    def answer_grammar(
        self, tools: Sequence[Tool], *, required: bool, parallel: bool, answer: Node | None, extra_keys: bool
    ) -> tuple[Node, tuple[str, ...]]:
        """Returns the grammar of what follows the reasoning, and the schemas' parts that it leaves out."""
        syntax = self.output_syntax
        return reply.answer_grammar(
            syntax, tools, required=required, parallel=parallel, answer=answer, extra_keys=extra_keys
        )

    def with_reasoning(self, state: ReasoningState, node: Node) -> Node:
        """Returns a grammar for free reasoning, as the state allows, and then `node`. It may end early."""
        return reply.with_reasoning(self.output_syntax.reasoning, state, node)


def parser_for(output_syntax: OutputSyntax) -> type[OutputParser]:
    calls = output_syntax.calls
    harmony = calls is HARMONY_CALLS or (calls is None and output_syntax.reasoning is HARMONY_REASONING)
    return HarmonyParser if harmony else OutputParser
