"""A position in a source text, for the readers of patterns and grammars."""

import re
from typing import NoReturn

from chatshim.grammar.limits import MAX_DEPTH, UNREACHABLE, Budget, SchemaError


class Scanner:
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
        """The bounds of `?`, `*`, `+` or `{least,most}`."""
        if sign:
            return int(sign == "+"), 1 if sign == "?" else None
        low = int(least or 0)
        high = int(most) if most else None if comma else low
        if low >= UNREACHABLE or (high is not None and high < low):
            self.fail("an impossible repeat count")
        return low, high
