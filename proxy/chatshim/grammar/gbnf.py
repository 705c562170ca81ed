"""Prints the GBNF that llama.cpp, xgrammar and llguidance all read in the same way."""

import re
from functools import lru_cache

from chatshim.grammar import charset
from chatshim.grammar.form import NOTHING, Chars, Choice, Literal, Node, Repeat, Rule, Sequence
from chatshim.grammar.graph import Graph, children, walk
from chatshim.grammar.limits import MAX_GBNF_BYTES, UNREACHABLE, SchemaError
from chatshim.grammar.rewrite import inside_rule, pruned, without_empty_loops

# llama.cpp drops a grammar in which a repeat's count, times the rules made for its item, reaches 2000.
# So counts stay under two blocks, apply to bare names only, and long groups become rules.
_BLOCK = 500
_LONGEST_GROUP = 200
_LONGEST_COPY = 24
_MAX_STACKS = 20_000

_SUFFIXES = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": r"\\"}
_UNSAFE_IN_LITERAL = re.compile(r'[^ -~]|["\\]')


class MatchesNothing(SchemaError):
    pass


def print_gbnf(root: Node) -> str:
    graph = Graph(root)
    if (live := pruned(root, graph)) is NOTHING:
        raise MatchesNothing("the grammar matches no text")
    if live is not root:
        return print_gbnf(live)
    nullable = graph.nullable()
    if (mended := without_empty_loops(root, graph, nullable)) is not root:
        return print_gbnf(mended)
    _check_starts(graph, nullable)
    text = _Printer(graph).grammar(root)
    if len(text) > MAX_GBNF_BYTES:
        raise SchemaError(f"the grammar is larger than the limit of {MAX_GBNF_BYTES:,} bytes")
    return text


def _check_starts(graph: Graph, nullable: set[Node]) -> None:
    """llama.cpp opens one stack for each way in which a node can start, before it reads a character."""

    def starts(node: Node) -> tuple[Node, ...]:
        if isinstance(node, Sequence):
            for count, item in enumerate(node.items, 1):
                if item not in nullable:
                    return node.items[:count]
        return children(node)

    stacks: dict[Node, int] = {}
    for node in walk(graph.nodes, starts):
        try:
            stacks[node] = sum([stacks[child] for child in starts(node)]) or 1
        except KeyError:
            rule = next(r for r in walk([node], starts) if isinstance(r, Rule) and r not in stacks)
            raise SchemaError(f"rule {rule.name!r} is left-recursive, which llama.cpp cannot run") from None
        if stacks[node] > _MAX_STACKS:
            raise SchemaError(f"more than {_MAX_STACKS:,} alternatives are open at one point of the grammar")


class _Printer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.texts: dict[Node, str] = {}
        self.names: dict[str, str] = {}
        self.count = 0

    def grammar(self, root: Node) -> str:
        for node in walk(self.graph.nodes, inside_rule):
            text = self._text(node)
            longest = _LONGEST_COPY if len(self.graph.parents[node]) > 1 else _LONGEST_GROUP
            owned = [isinstance(parent, Rule) for parent in self.graph.parents[node][:2]] == [True]
            keep = len(text) <= longest or owned or isinstance(node, Rule)
            self.texts[node] = text if keep else self._named(text)
        rules = [node for node in reversed(self.graph.nodes) if isinstance(node, Rule)]
        lines = [f"root ::= {self.texts[root]}\n"]
        lines += [f"{self.texts[rule]} ::= {self.texts[rule.body]}\n" for rule in rules]
        lines += [f"{name} ::= {text}\n" for text, name in self.names.items()]
        return "".join(lines)

    def _text(self, node: Node) -> str:
        if isinstance(node, Literal):
            return f'"{_UNSAFE_IN_LITERAL.sub(lambda found: _escaped(found[0]), node.text)}"'
        if isinstance(node, Sequence):
            return " ".join([self.texts[item] for item in node.items])
        if isinstance(node, Chars):
            return _class(node)
        if isinstance(node, Choice):
            return f"({' | '.join([self.texts[option] for option in node.options])})"
        if isinstance(node, Repeat):
            return self._repeat(node)
        return self._name(re.sub(r"[^a-z]+", "-", node.name[:20].lower()).strip("-") or "rule")

    def _repeat(self, node: Repeat) -> str:
        if node.low >= UNREACHABLE:
            raise SchemaError(f"no reply can hold {UNREACHABLE:,} or more repeats")
        high = None if node.high is None or node.high >= UNREACHABLE else node.high
        item = self.texts[node.item]
        atom = isinstance(node.item, (Chars, Rule))
        if suffix := _SUFFIXES.get((node.low, high)):
            return item + suffix if atom or isinstance(node.item, (Choice, Literal)) else f"({item}){suffix}"
        return self._counted(item if atom else self._named(item), node.low, high)

    def _counted(self, item: str, low: int, high: int | None) -> str:
        if high is None:
            return f"{self._counted(item, low, low)} {item}*"
        if high < 2 * _BLOCK:
            return self._named(f"{item}{{{low}}}" if low == high else f"{item}{{{low},{high}}}")
        if 0 < low < high:
            return f"{self._counted(item, low, low)} {self._counted(item, 0, high - low)}"
        blocks, rest = high // _BLOCK - 1, high % _BLOCK + _BLOCK
        block = self._counted(item, _BLOCK, _BLOCK)
        return f"{self._counted(block, low and blocks, blocks)} {self._counted(item, low and rest, rest)}"

    def _named(self, text: str) -> str:
        if text not in self.names:
            self.names[text] = self._name("part")
        return self.names[text]

    def _name(self, stem: str) -> str:
        self.count += 1
        return f"{stem}-{self.count}"


def _escaped(character: str) -> str:
    # Never \x: xgrammar reads on past two digits.
    point = ord(character)
    if character == '"':
        return r"\""
    return _ESCAPES.get(character) or (f"\\u{point:04X}" if point <= 0xFFFF else f"\\U{point:08X}")


@lru_cache(maxsize=512)
def _class(chars: Chars) -> str:
    inside = charset.members(chars)
    outside = charset.complement(inside)
    # xgrammar honours only the ASCII part of a negated class.
    negated = bool(outside) and outside[-1][1] < 0x80
    spans = (map(_in_class, dict.fromkeys(span)) for span in (outside if negated else inside))
    return f"[{'^' * negated}{''.join(map('-'.join, spans))}]"


def _in_class(point: int) -> str:
    character = chr(point)
    return character if " " <= character <= "~" and character not in "[]\\^-" else _escaped(character)
