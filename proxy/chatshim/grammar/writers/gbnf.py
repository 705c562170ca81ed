"""Writes the subset of GBNF that llama.cpp, xgrammar and llguidance all read in the same way."""

import re
from functools import lru_cache

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.graph import Graph, children, walk
from chatshim.grammar.ir.nodes import NOTHING, Chars, Choice, Literal, Node, Repeat, Rule, Sequence
from chatshim.grammar.ir.rewrite import inside_rule, pruned, without_empty_loops
from chatshim.grammar.limits import MAX_GBNF_BYTES, UNREACHABLE, SchemaError
from chatshim.grammar.writers import QUANTIFIERS
from chatshim.grammar.writers.classes import broad_class, split_classes

# llama.cpp drops a grammar in which a repeat's count, times the rules made for its item, reaches 2000.
# So counts stay under two blocks, apply to bare names only, and long groups become rules.
_BLOCK = 500
_LONGEST_GROUP = 200
_LONGEST_COPY = 24
_MAX_STACKS = 20_000
_MAX_RULES = 100_000
_LONGEST_CHAIN = 256
_CHAIN_BLOCK = 100

_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": r"\\", '"': r"\""}
_UNSAFE_IN_LITERAL = re.compile(r'[\n\r\t\\"]|[\x00-\x1f\x7f][0-9a-fA-F]*')
_UNSAFE_IN_CLASS = re.compile(r"[\n\r\t\\]|[\x00-\x1f\x7f\[\]^-][0-9a-fA-F]*")


class MatchesNothing(SchemaError):
    """No text satisfies the grammar."""


def print_gbnf(root: Node) -> str:
    graph = Graph(root)
    if (live := pruned(root, graph)) is NOTHING:
        raise MatchesNothing("the grammar matches no text")
    if live is not root:
        return print_gbnf(live)
    nullable = graph.nullable()
    if (rewritten := without_empty_loops(root, graph, nullable)) is not root:
        return print_gbnf(rewritten)
    _check_starts(graph, nullable)
    text = _GbnfPrinter(graph).grammar(root)
    if len(text) > MAX_GBNF_BYTES:
        raise SchemaError(f"the grammar is larger than the limit of {MAX_GBNF_BYTES:,} bytes")
    return text


def _check_starts(graph: Graph, nullable: set[Node]) -> None:
    """Refuses left recursion and too many ways to start a node, since llama.cpp opens a stack for each."""

    def starts(node: Node) -> tuple[Node, ...]:
        if type(node) is Sequence:
            for count, item in enumerate(node.items, 1):
                if item not in nullable:
                    return node.items[:count]
        return children(node)

    firsts = {node: starts(node) for node in graph.nodes}
    stacks: dict[Node, int] = {}
    for node in walk(graph.nodes, firsts.__getitem__):
        try:
            stacks[node] = sum(map(stacks.__getitem__, firsts[node])) or 1
        except KeyError:
            rule = next(r for r in walk([node], starts) if type(r) is Rule and r not in stacks)
            raise SchemaError(f"rule {rule.name!r} is left-recursive, which llama.cpp cannot run") from None
        if stacks[node] > _MAX_STACKS:
            raise SchemaError(f"more than {_MAX_STACKS:,} alternatives are open at one point of the grammar")


class _GbnfPrinter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.texts: dict[Node, str] = {}
        self.names: dict[str, str] = {}
        self.chains: dict[tuple[bool | str, ...], list[str]] = {}
        self.splits = split_classes(graph.nodes)
        self.count = 0

    def grammar(self, root: Node) -> str:
        for node in walk(self.graph.nodes, inside_rule):
            self.texts[node] = text = self._text(node)
            if len(text) > _LONGEST_COPY and self._needs_name(node, text):
                self.texts[node] = self._named(text)
        rules = [node for node in reversed(self.graph.nodes) if type(node) is Rule]
        lines = [f"root ::= {self.texts[root]}\n"]
        lines += [f"{self.texts[rule]} ::= {self.texts[rule.body]}\n" for rule in rules]
        lines += [f"{name} ::= {text}\n" for text, name in self.names.items()]
        return "".join(lines)

    def _needs_name(self, node: Node, text: str) -> bool:
        """Returns whether a long text needs a rule of its own. A rule and its body have a name already."""
        users = self.graph.parents[node]
        if type(node) is Rule or (len(users) == 1 and type(users[0]) is Rule):
            return False
        return len(users) > 1 or len(text) > _LONGEST_GROUP

    def _text(self, node: Node) -> str:
        if type(node) is Literal:
            return f'"{_UNSAFE_IN_LITERAL.sub(_escaped, node.text)}"'
        if type(node) is Sequence:
            return self._sequence(node)
        if type(node) is Chars:
            return _class(node)
        if type(node) is Choice:
            return f"({' | '.join([self.texts[option] for option in node.options])})"
        if type(node) is Repeat:
            return self._repeat(node)
        return self._name(re.sub(r"[^a-z]+", "-", node.name[:20].lower()).strip("-") or "rule")

    def _sequence(self, node: Sequence) -> str:
        first, *others = node.items
        if classes := self.splits.get(node):
            rule = self.texts[others[0]]
            forms = [*map(_class, classes), *self._char_forms(first)[1:]]
            return f"({' | '.join(self._named(f'{form} {rule}') for form in forms)})"
        if (
            len(others) == 1
            and type(first) is Choice
            and type(others[0]) is Rule
            and (forms := self._char_forms(first))
        ):
            return f"({_each_then(forms, self.texts[others[0]])})"
        return " ".join([self.texts[item] for item in node.items])

    def _repeat(self, node: Repeat) -> str:
        low, high = node.low, None if node.high is None or node.high >= UNREACHABLE else node.high
        if low >= UNREACHABLE:
            raise SchemaError(f"no reply can hold {UNREACHABLE:,} or more repeats")
        item, kind = self.texts[node.item], type(node.item)
        forms = self._char_forms(node.item) if high != 1 else []
        if len(forms) == 2 or (forms and (high or low) > _LONGEST_CHAIN // 2):
            return self._repeated_chars(forms, low, high)
        if suffix := QUANTIFIERS.get((low, high)):
            if kind is Repeat:  # llguidance would drop the brackets of `(a+)?`
                return self._named(item) + suffix
            return f"({item}){suffix}" if kind is Sequence else item + suffix
        return self._counted(item if kind in (Chars, Rule) else self._named(item), low, high)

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

    def _char_forms(self, node: Node) -> list[str]:
        """For one character of free text, returns its class and then its escapes, if any. Else nothing.

        xgrammar works out in advance which tokens fit, but only up to the end of a rule or of one round
        of a repeat. Written as `char*` or `char{0,200}`, a string costs it 20 to 500 ms a token.
        """
        if not broad_class(node):
            return []
        first, *others = node.options if type(node) is Choice else (node,)
        rest = " | ".join(self.texts[other] for other in others)
        if not others:
            return [self.texts[first]]
        is_short = len(others) == 1 and len(rest) <= _LONGEST_COPY
        return [self.texts[first], rest if is_short else self._named(rest)]

    def _repeated_chars(self, forms: list[str], low: int, high: int | None) -> str:
        if high is None:
            # With the escape last in its group, xgrammar compiles and masks in two thirds of the time.
            more = [*(f"({forms[0]}* {form})*" for form in forms[1:]), f"{forms[0]}*"]
        else:
            more = [self._chain(forms, high - low, exact=False)]
        return " ".join(filter(None, [self._chain(forms, low, exact=True), *more])) or '""'

    def _chain(self, forms: list[str], count: int, *, exact: bool) -> str:
        """Writes exactly or at most this many characters, with one rule for each number that is left."""
        if count > _LONGEST_CHAIN:
            blocks = count // _CHAIN_BLOCK - 1
            block = self._counted(self._chain(forms, _CHAIN_BLOCK, exact=True), blocks * exact, blocks)
            return f"{block} {self._chain(forms, count - blocks * _CHAIN_BLOCK, exact=exact)}"
        links = self.chains.setdefault((exact, *forms), [""])
        while len(links) <= count:
            links.append(self._named(_each_then(forms, links[-1]) + ("" if exact else ' | ""')))
        return links[count]

    def _named(self, text: str) -> str:
        if text not in self.names:
            self.names[text] = self._name("part")
        return self.names[text]

    def _name(self, stem: str) -> str:
        self.count += 1
        if self.count > _MAX_RULES:
            raise SchemaError(f"the grammar needs more than {_MAX_RULES:,} rules")
        return f"{stem}-{self.count}"


def _each_then(forms: list[str], rest: str) -> str:
    return " | ".join(f"{form} {rest}".rstrip() for form in forms)


def _escaped(found: re.Match[str]) -> str:
    """Escapes with \\x, since llguidance strips the zeros from \\u. Non-ASCII needs no escape.

    xgrammar reads \\x on past two digits, so the hex digits that follow one are escaped with it.
    """
    return _ESCAPES.get(found[0]) or "".join(f"\\x{ord(character):02X}" for character in found[0])


@lru_cache(maxsize=512)
def _class(chars: Chars) -> str:
    inside = charset.members(chars)
    outside = charset.complement(inside)
    # xgrammar honours only the ASCII part of a negated class.
    negated = bool(outside) and outside[-1][1] < 0x80
    spans = ("\ud800".join(map(chr, dict.fromkeys(span))) for span in (outside if negated else inside))
    text = _UNSAFE_IN_CLASS.sub(_escaped, "".join(spans))
    return f"[{'^' * negated}{text}]".replace("\ud800", "-")  # a surrogate is in no class
