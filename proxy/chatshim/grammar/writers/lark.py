"""Writes Lark for llguidance, which matches a special token only by its id and never by its text."""

import re
from collections.abc import Mapping

import msgspec

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.graph import Graph, children, walk
from chatshim.grammar.ir.nodes import (
    ANY_TEXT,
    Chars,
    Choice,
    Literal,
    Node,
    Repeat,
    Rule,
    Sequence,
    text_without,
)
from chatshim.grammar.ir.rewrite import mapped, pruned
from chatshim.grammar.limits import UNREACHABLE
from chatshim.grammar.writers import QUANTIFIERS


def print_lark(root: Node, tokens: Mapping[str, int]) -> str:
    """Returns the grammar as Lark. `tokens` gives the id of each special token that it may contain."""
    pattern = re.compile(f"({'|'.join(map(re.escape, sorted(tokens, key=len, reverse=True))) or '(?!)'})")
    root = _with_token_leaves(pruned(root, Graph(root)), pattern)
    nodes = walk([root], children)

    # A part with no token and no cycle is a terminal, which the lexer matches much faster than the parser.
    terminals: set[Node] = set()
    for node in nodes:
        if terminals.issuperset(children(node)) and not (type(node) is Literal and node.text in tokens):
            terminals.add(node)
    names = {node: f"{'PART' if node in terminals else 'part'}_{at}" for at, node in enumerate(nodes)}

    def body(node: Node) -> str:
        parts = [names[child] for child in children(node)]
        if type(node) is Literal:
            return (
                f"<[{tokens[node.text]}]>" if node.text in tokens else msgspec.json.encode(node.text).decode()
            )
        if type(node) is Chars:
            spans = (f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in charset.members(node))
            return f"/[{''.join(spans)}]/"
        if type(node) is Repeat:
            high = None if node.high is None or node.high >= UNREACHABLE else node.high
            return parts[0] + QUANTIFIERS.get((node.low, high), f"{{{node.low},{high or ''}}}")
        return (" | " if type(node) is Choice else " ").join(parts)

    return "".join([f"start: {names[root]}\n", *(f"{names[node]}: {body(node)}\n" for node in nodes)])


def _with_token_leaves(root: Node, tokens: re.Pattern[str]) -> Node:
    """Returns a copy in which each token is a literal of its own, and free text need not watch for tokens."""

    def split(leaf: Literal | Chars) -> Node:
        if type(leaf) is Chars or not tokens.search(leaf.text):
            return leaf
        return Sequence(tuple(Literal(part) for part in tokens.split(leaf.text) if part))

    swaps: dict[Node, Node] = {}
    for node in walk([root], children):
        if type(node) is Rule and any(map(tokens.search, node.excludes)):
            plain = [marker for marker in node.excludes if not tokens.search(marker)]
            swaps[node] = text_without(*plain) if plain else ANY_TEXT
    return mapped(root, swaps, split)
