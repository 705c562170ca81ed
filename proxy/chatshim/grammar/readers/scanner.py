"""The base classes of the readers: a cursor over source text, and the rule syntax of GBNF and Lark."""

import re
from abc import ABC, abstractmethod
from typing import NoReturn

from chatshim.grammar.ir.nodes import Choice, Node, Rule, choice, repeat, sequence
from chatshim.grammar.ir.rewrite import factored, parts_of
from chatshim.grammar.limits import MAX_DEPTH, UNREACHABLE, Budget, SchemaError

RANGE_DASH = re.compile(r"-(?=[^\]])")
_REPEAT = re.compile(r"([?*+])|\{\s*(?=,?\s*[0-9])([0-9]{0,20})\s*(,?)\s*([0-9]{0,20})\s*\}")


class SourceScanner:
    def __init__(self, source: str, budget: Budget) -> None:
        budget.spend(5 * len(source))
        self.source = source
        self.budget = budget
        self.at = 0

    def where(self) -> str:
        return f"in line {self.source.count(chr(10), 0, self.at) + 1} of the grammar"

    def fail(self, reason: str) -> NoReturn:
        raise SchemaError(f"{reason} {self.where()}")

    def take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self.source, self.at):
            self.at = found.end()
        return found

    def skip(self, text: str) -> bool:
        found = self.source.startswith(text, self.at)
        self.at += found * len(text)
        return found

    def expect(self, text: str) -> None:
        if not self.skip(text):
            self.fail(f"missing {text}")

    def character(self) -> str:
        if self.at == len(self.source):
            self.fail("unexpected end")
        self.at += 1
        return self.source[self.at - 1]

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            self.fail(f"more than {MAX_DEPTH} nested groups")

    def counts(self, sign: str | None, least: str, comma: str, most: str) -> tuple[int, int | None]:
        """Returns the bounds of `?`, `*`, `+` or `{least,most}`."""
        if sign:
            return int(sign == "+"), 1 if sign == "?" else None
        low = int(least or 0)
        high = int(most) if most else None if comma else low
        if low >= UNREACHABLE or (high is not None and high < low):
            self.fail("an impossible repeat count")
        return low, high


class RuleReader(SourceScanner, ABC):
    """Reads what GBNF and Lark have in common: named rules of alternatives, groups and repeats."""

    blank: re.Pattern[str]
    """Matches whitespace and comments, across lines."""
    head: re.Pattern[str]
    """Matches the start of the next statement, which ends the rule before it."""

    def __init__(self, source: str, budget: Budget) -> None:
        super().__init__(source, budget)
        self.rules: dict[str, Rule] = {}
        self.defined: set[str] = set()

    @abstractmethod
    def atom(self, depth: int) -> Node: ...

    def rule(self, name: str) -> Rule:
        return self.rules.setdefault(name, Rule(name))

    def define(self, name: str, body: Node) -> None:
        """Defines a rule. `a: a x | y` becomes `a: y x*`, since llama.cpp cannot run left recursion."""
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
