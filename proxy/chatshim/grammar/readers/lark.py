"""Reads the commonly used part of Lark's grammar language."""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from chatshim.grammar.ir.nodes import NOTHING, Chars, Literal, Node, Rule, choice, optional, repeat, sequence
from chatshim.grammar.limits import Budget
from chatshim.grammar.readers.regex import read_regex
from chatshim.grammar.readers.scanner import RuleReader

_INT, _DECIMAL, _EXPONENT = r"\d+", r"(\d+\.\d*|\.\d+)", r"[eE][+-]?\d+"
_FLOAT = f"({_INT}{_EXPONENT}|{_DECIMAL}({_EXPONENT})?)"
_NUMBERS = {"INT": _INT, "FLOAT": _FLOAT, "NUMBER": f"({_FLOAT}|{_INT})"}
_COMMON = {
    **_NUMBERS,
    **{f"SIGNED_{name}": f"[+-]?{pattern}" for name, pattern in _NUMBERS.items()},
    "DIGIT": r"\d",
    "HEXDIGIT": "[0-9a-fA-F]",
    "DECIMAL": _DECIMAL,
    "ESCAPED_STRING": r'"([^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": r"[a-zA-Z_]\w*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(\r?\n)+",
    "SH_COMMENT": r"#[^\n]*",
    "CPP_COMMENT": r"//[^\n]*",
    "SQL_COMMENT": r"--[^\n]*",
    "C_COMMENT": r"/\*([^*]|\*+[^*/])*\*+/",
}

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_NAME = re.compile(r"[A-Za-z_](?:\w|-(?!>))*+")
_DEFINITION = re.compile(rf"[?!]{{0,2}}({_NAME.pattern})(?:\.-?\d+)?[ \t]*+:")
_LITERAL = re.compile(rf"({_STRING})(?:(i)\b|\s*\.\.\s*({_STRING}))?")
_REGEX = re.compile(r"/((?:[^/\\\n]|\\.)++)/([imsu]*)")
_ALIAS = re.compile(r"->\s*\w+")
_TIMES = re.compile(r"~\s*([0-9]{1,20})(?:\s*(\.\.)\s*([0-9]{1,20}))?")
_IMPORT = re.compile(r"%import\s+common(?:\.(\w+)(?:\s*->\s*(\w+))?|\s*\(([\w\s,]+)\))")
_OPTIONS = re.compile(r"%llguidance\s*\{\s*\}")
_STRING_TOKEN = re.compile(r'(\\["\\/bfnrtu])|\\(?:x([0-9a-fA-F]{2})|U([0-9a-fA-F]{8}))|[\\\x00-\x1f]')


def read_lark(source: str, budget: Budget, json_value: Callable[[Any], Node]) -> Node:
    """Returns the grammar's start node. `json_value` compiles the schema of a `%json`."""
    reader = _LarkReader(source, budget, json_value)
    while reader.has_more():
        reader.statement()
    reader.gap.body = repeat(choice(*reader.ignored))
    return sequence(reader.finished("start"), reader.gap)


class _LarkReader(RuleReader):
    blank = re.compile(r"(?:\s++|(?://|#)[^\n]*+)*+")
    head = re.compile(rf"(?<!\S){_DEFINITION.pattern}|%(?!json)")

    def __init__(self, source: str, budget: Budget, json_value: Callable[[Any], Node]) -> None:
        super().__init__(source, budget)
        self.json_value = json_value
        self.ignored: list[Node] = []
        self.gap = Rule("ignored")
        self.has_gaps = "%ignore" in source
        self.in_terminal = False

    def statement(self) -> None:
        if found := self.take(_DEFINITION):
            if found[1] in self.defined:
                self.fail(f"{found[1][:80]!r} is defined twice")
            self.in_terminal = _is_terminal(found[1])
            self.define(found[1], self.alternatives(0))
        elif found := self.take(_IMPORT):
            for name in re.findall(r"\w+", found[1] or found[3]):
                if name not in _COMMON:
                    self.fail(f"common.{name} is not known")
                self.define(found[2] or name, self.regular(_COMMON[name]))
        elif self.skip("%ignore"):
            self.in_terminal = True
            self.ignored.append(self.alternatives(0))
        elif not self.take(_OPTIONS):
            self.fail("expected `name:`, `%import common` or `%ignore` (nothing else of Lark is supported)")

    def repeat_counts(self) -> tuple[int, int | None] | None:
        found = self.take(_TIMES)
        return self.counts(None, found[1], found[2], found[3]) if found else super().repeat_counts()

    def atom(self, depth: int) -> Node:
        if self.skip("("):
            return self.group(depth, ")")
        if self.skip("["):
            return optional(self.group(depth, "]"))
        if self.take(_ALIAS):
            return sequence()
        if (found := self.take(_NAME)) and not _is_terminal(found[0]):
            return self.rule(found[0])
        terminal = self.rule(found[0]) if found else self.terminal()
        return sequence(self.gap, terminal) if self.has_gaps and not self.in_terminal else terminal

    def terminal(self) -> Node:
        if found := self.take(_REGEX):
            return self.regular(f"(?{found[2]}){found[1]}")
        if self.skip("%json") and self.has_more():
            return self.json_value(self.schema())
        if not (found := self.take(_LITERAL)):
            self.fail(f"unexpected {self.source[self.at : self.at + 10]!r}")
        text = self.unquoted(found[1])
        if found[3]:
            if len(text) != 1 or len(last := self.unquoted(found[3])) != 1:
                self.fail("a range needs single characters")
            return Chars(((ord(text), ord(last)),)) if text <= last else NOTHING
        return self.regular(f"(?i){re.escape(text)}") if found[2] else Literal(text)

    def schema(self) -> Any:
        start = self.at
        try:  # Only `json` can tell where a value ends, but it would let NaN and half a surrogate pair in.
            _, self.at = json.JSONDecoder().raw_decode(self.source, start)
            return msgspec.json.decode(self.source[start : self.at])
        except ValueError:
            self.fail("%json needs a JSON Schema")

    def unquoted(self, literal: str) -> str:
        try:
            return msgspec.json.decode(_STRING_TOKEN.sub(_as_json, literal), type=str)
        except (ValueError, OverflowError):
            self.fail(f"a bad escape in {literal[:40]}")

    def regular(self, source: str) -> Node:
        node, exact = read_regex(source, self.budget)
        if not exact:
            self.fail("a lookaround, word boundary or backreference cannot be enforced")
        return node


def _as_json(token: re.Match[str]) -> str:
    """Rewrites an escape for JSON. Lark has two more, allows control characters, and keeps unknown ones."""
    point = token[2] or token[3]
    return token[1] or json.dumps(chr(int(point, 16)) if point else token[0])[1:-1]


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()
