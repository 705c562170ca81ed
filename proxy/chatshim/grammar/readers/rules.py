"""What GBNF and Lark have in common: named rules of alternatives, runs, groups and repeats."""

import re
from abc import ABC, abstractmethod

from chatshim.grammar.ir.nodes import Choice, Node, Rule, choice, repeat, sequence
from chatshim.grammar.ir.rewrite import factored, parts_of
from chatshim.grammar.limits import Budget, SchemaError
from chatshim.grammar.readers.scanner import Scanner

_REPEAT = re.compile(r"([?*+])|\{\s*(?=,?\s*[0-9])([0-9]{0,20})\s*(,?)\s*([0-9]{0,20})\s*\}")


class RuleReader(Scanner, ABC):
    blank: re.Pattern[str]
    """Whitespace and comments, across lines."""
    head: re.Pattern[str]
    """The start of the next statement, which ends the rule before it."""

    def __init__(self, source: str, budget: Budget) -> None:
        super().__init__(source, budget)
        self.rules: dict[str, Rule] = {}
        self.defined: set[str] = set()

    @abstractmethod
    def atom(self, depth: int) -> Node: ...

    def rule(self, name: str) -> Rule:
        return self.rules.setdefault(name, Rule(name))

    def define(self, name: str, body: Node) -> None:
        """`a: a x | y` becomes `a: y x*`, since llama.cpp cannot run left recursion."""
        rule = self.rule(name)
        runs = list(map(parts_of, body.options if isinstance(body, Choice) else (body,)))
        starts = factored(sequence(*run) for run in runs if run[:1] != (rule,))
        tails = factored(sequence(*run[1:]) for run in runs if run[:1] == (rule,))
        rule.body = sequence(starts, repeat(tails))
        self.defined.add(name)

    def finished(self, start: str) -> Rule:
        rule = self.rule(start)
        if missing := [name for name in self.rules if name not in self.defined]:
            raise SchemaError(f"the grammar has no rule {missing[0][:80]!r}")
        return rule

    def has_more(self) -> bool:
        self.take(self.blank)
        return self.at < len(self.source)

    def group(self, depth: int, closing: str) -> Node:
        inner = self.alternatives(depth + 1)
        self.expect(closing)
        return inner

    def alternatives(self, depth: int) -> Node:
        self.check_depth(depth)
        options = [self.run(depth)]
        while self.skip("|"):
            options.append(self.run(depth))
        return choice(*options)

    def run(self, depth: int) -> Node:
        items: list[Node] = []
        while (
            self.has_more()
            and self.source[self.at] not in "|)]"
            and not self.head.match(self.source, self.at)
        ):
            if items and (counts := self.repeat_counts()):
                items[-1] = repeat(items[-1], *counts)
            else:
                items.append(self.atom(depth))
        return sequence(*items)

    def repeat_counts(self) -> tuple[int, int | None] | None:
        found = self.take(_REPEAT)
        return found and self.counts(found[1], found[2], found[3], found[4])
