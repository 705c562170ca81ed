"""Reads a client's GBNF, so that it can be written again in a form that no server drops or crashes on."""

import re

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.nodes import ANY_CHAR, NOTHING, Chars, Literal, Node
from chatshim.grammar.limits import Budget
from chatshim.grammar.readers.scanner import RANGE_DASH, RuleReader

_NAME = re.compile(r"[\w-]+")
_HEX = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def read_gbnf(source: str, budget: Budget) -> Node:
    reader = _GbnfReader(source, budget)
    while reader.has_more():
        if not (found := reader.take(reader.head)):
            reader.fail("%llguidance is not GBNF" if reader.skip("%llguidance") else "expected `name ::=`")
        reader.define(found[1], reader.alternatives(0))
    return reader.finished("root")


class _GbnfReader(RuleReader):
    blank = re.compile(r"(?:\s++|#[^\n]*+)*+")
    head = re.compile(r"([\w-]++)\s*+::=")

    def atom(self, depth: int) -> Node:
        if found := self.take(_NAME):
            return self.rule(found[0])
        if self.skip("("):
            return self.group(depth, ")")
        if self.skip("["):
            return self.bracketed()
        if self.skip("."):
            return ANY_CHAR
        if self.skip("<") or self.skip("!<"):
            self.fail("token rules such as <think> are not supported; quote the token's text")
        if not self.skip('"'):
            self.fail(f"unexpected {self.source[self.at]!r}")
        text = []
        while not self.skip('"'):
            text.append(chr(self.point()))
        return Literal("".join(text))

    def bracketed(self) -> Node:
        negated = self.skip("^")
        spans = []
        while not self.skip("]"):
            low = self.point()
            high = self.point() if self.take(RANGE_DASH) else low
            if high < low:
                self.fail("a range out of order")
            spans.append((low, high))
        chars = Chars(tuple(spans), negated)
        return chars if charset.members(chars) else NOTHING

    def point(self) -> int:
        if not self.skip("\\"):
            return ord(self.character())
        if found := self.take(_HEX):
            point = int("".join(found.groups("")), 16)
            if not charset.union([(point, point)]):
                self.fail(f"\\{found[0]} is not a character")
            return point
        if (letter := self.character()).isalnum() and letter not in _ESCAPES:
            self.fail(f"unknown escape \\{letter}")
        return ord(_ESCAPES.get(letter, letter))
