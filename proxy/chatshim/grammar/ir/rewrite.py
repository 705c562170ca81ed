"""Rewrites of a grammar: substitution, pruning and left factoring."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from os.path import commonprefix

from chatshim.grammar.ir.graph import Graph, children, children_and_looser, walk
from chatshim.grammar.ir.nodes import (
    EMPTY,
    NOTHING,
    Chars,
    Choice,
    Literal,
    Node,
    Repeat,
    Rule,
    Sequence,
    choice,
    repeat,
    sequence,
)
from chatshim.grammar.limits import Budget

_FACTORING_DEPTH = 48


def rebuilt(node: Node, parts: list[Node]) -> Node:
    """Returns a node like this one, with these parts in place of its children."""
    if type(node) is Sequence:
        return sequence(*parts)
    if type(node) is Choice:
        return choice(*parts)
    return repeat(parts[0], node.low, node.high) if type(node) is Repeat else node


def inside_rule(node: Node) -> tuple[Node, ...]:
    return () if type(node) is Rule else children(node)


def mapped(
    root: Node, swaps: Mapping[Node, Node], leaf: Callable[[Literal | Chars], Node] | None = None
) -> Node:
    """Returns a copy with the `swaps` made, also inside swapped-in nodes, and `leaf` applied to leaves."""

    def below(node: Node) -> tuple[Node, ...]:
        return (swaps[node],) if node in swaps else children_and_looser(node)

    nodes = walk([root], below)
    rules = {node: copy(node) for node in nodes if type(node) is Rule and node not in swaps}
    copies: dict[Node, Node] = dict(rules.items())
    for node in walk(nodes, lambda node: () if node in rules else below(node)):
        if node in swaps:
            copies[node] = copies[swaps[node]]
        elif type(node) is Literal or type(node) is Chars:
            copies[node] = leaf(node) if leaf else node
        elif node not in rules:
            copies[node] = rebuilt(node, [copies[child] for child in children(node)])
    for rule, twin in rules.items():
        twin.body, twin.looser = copies[rule.body], rule.looser and copies[rule.looser]
    return copies[root]


def pruned(root: Node, graph: Graph) -> Node:
    """Returns the grammar without the alternatives that never finish, in which a model would be stuck."""
    dead = set(graph.nodes) - graph.productive()
    return mapped(root, dict.fromkeys(dead - {NOTHING}, NOTHING)) if dead else root


def without_empty_loops(root: Node, graph: Graph, nullable: set[Node]) -> Node:
    """Rewrites each repeat of something that may be empty, which llama.cpp takes for left recursion."""
    filled: dict[Node, Node] = {}
    budget = Budget()

    def nonempty(node: Node) -> Node:
        if node not in nullable:
            return node
        if node not in filled:
            filled[node] = rule = Rule("nonempty")
            if type(node) is Sequence:
                budget.spend(len(node.items) ** 2)
                starts = enumerate(node.items, 1)
                rule.body = choice(*(sequence(nonempty(item), *node.items[i:]) for i, item in starts))
            elif type(node) is Repeat:
                rule.body = repeat(nonempty(node.item), 1, node.high)
            else:
                rule.body = choice(*map(nonempty, children(node)))
        return filled[node]

    swaps: dict[Node, Node] = {
        node: repeat(nonempty(node.item), 0, node.high)
        for node in graph.nodes
        if type(node) is Repeat and node.high != 1 and node.item in nullable
    }
    return mapped(root, swaps) if swaps else root


def parts_of(node: Node) -> tuple[Node, ...]:
    """Returns the node as a flat tuple of items, with nested sequences expanded."""
    if type(node) is Sequence:
        return tuple(part for item in node.items for part in parts_of(item))
    return () if node == EMPTY else (node,)


def factored(options: Iterable[Node]) -> Node:
    """Returns a left-factored choice, in which options share their common prefixes.

    llama.cpp keeps one stack for each option that is still possible, and they multiply with nesting.
    """
    return _factored([parts_of(option) for option in options if option is not NOTHING], _FACTORING_DEPTH)


def _factored(runs: list[tuple[Node, ...]], depth: int) -> Node:
    if len(runs) == 1 or not depth:
        return choice(*(sequence(*run) for run in runs))
    groups: dict[Node | str, list[tuple[Node, ...]]] = defaultdict(list)
    for run in dict.fromkeys(runs):
        first = run[0] if run else EMPTY
        groups[first.text[:1] if type(first) is Literal else first].append(run)
    return choice(*(_sharing_start(group, depth) for group in groups.values()))


def _sharing_start(runs: list[tuple[Node, ...]], depth: int) -> Node:
    if len(runs) == 1:
        return sequence(*runs[0])
    same = 0
    while all(len(run) > same and run[same] == runs[0][same] for run in runs):
        same += 1
    shared, rests = runs[0][:same], [run[same:] for run in runs]
    texts = [rest[0].text if rest and type(rest[0]) is Literal else "" for rest in rests]
    if start := commonprefix(texts):  # noqa: RUF071 (these are not paths)
        cuts = [parts_of(Literal(text[len(start) :])) for text in texts]
        rests = [cut + rest[1:] for cut, rest in zip(cuts, rests, strict=True)]
    return sequence(*shared, start, _factored(rests, depth - 1))
