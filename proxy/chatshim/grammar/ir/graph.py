"""Walks and analyses a whole grammar. Chains of rules can be very long, so nothing here recurses."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from chatshim.concurrency.interrupts import checkpoint
from chatshim.grammar.ir.nodes import EMPTY, Chars, Choice, Literal, Node, Repeat, Rule, Sequence

Item = TypeVar("Item", bound=Hashable)


def children(node: Node) -> tuple[Node, ...]:
    if type(node) is Sequence:
        return node.items
    if type(node) is Choice:
        return node.options
    if type(node) is Rule:
        return (node.body,)
    return (node.item,) if type(node) is Repeat else ()


def children_and_looser(node: Node) -> tuple[Node, ...]:
    return (node.body, node.looser) if type(node) is Rule and node.looser else children(node)


def walk(roots: Iterable[Item], children_of: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Returns every node once, in post-order: each after those below it, unless a cycle prevents that."""
    checkpoint()
    order: list[Item] = []
    seen: set[Item] = set()
    path: list[Item] = []
    unvisited = [iter(roots)]
    while True:
        for child in unvisited[-1]:
            if child not in seen:
                seen.add(child)
                if parts := children_of(child):
                    path.append(child)
                    unvisited.append(iter(parts))
                    break
                order.append(child)
        else:
            if not path:
                return order
            unvisited.pop()
            order.append(path.pop())


class Graph:
    """A grammar's nodes in post-order, with the parents of each."""

    def __init__(self, root: Node, children_of: Callable[[Node], tuple[Node, ...]] = children) -> None:
        self.nodes = walk([root], children_of)
        self.parents: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for child in children_of(node):
                self.parents[child].append(node)

    def productive(self) -> set[Node]:
        """Returns the nodes that match some text."""
        return self._built_from([node for node in self.nodes if type(node) in (Literal, Chars)])

    def nullable(self) -> set[Node]:
        """Returns the nodes that match the empty text."""
        return self._built_from([EMPTY])

    def _built_from(self, leaves: list[Node]) -> set[Node]:
        queue = leaves + [node for node in self.nodes if type(node) is Repeat and not node.low]
        found = set(queue)
        missing: dict[Node, int] = {}
        for node in queue:
            for parent in self.parents[node]:
                if type(parent) is Sequence:
                    missing[parent] = missing.get(parent, len(parent.items)) - 1
                    if missing[parent]:
                        continue
                if parent not in found:
                    found.add(parent)
                    queue.append(parent)
        return found

    def cycles(self) -> list[list[Node]]:
        """Returns the strongly connected components of more than one node (Kosaraju's algorithm)."""
        placed: set[Node] = set()
        groups = []
        for first in reversed(self.nodes):
            if first in placed:
                continue
            placed.add(first)
            group = [first]
            for node in group:
                fresh = [parent for parent in dict.fromkeys(self.parents[node]) if parent not in placed]
                placed.update(fresh)
                group += fresh
            if len(group) > 1:
                groups.append(group)
        return groups


def widths(root: Node) -> dict[Node, tuple[int, float]]:
    """Returns the least and most characters that each node matches, with safe estimates in cycles."""
    found: dict[Node, tuple[int, float]] = {}
    for node in walk([root], children):
        parts = [found.get(child, (0, float("inf"))) for child in children(node)]
        if type(node) is Literal:
            found[node] = (len(node.text), len(node.text))
        elif type(node) is Chars:
            found[node] = (1, 1)
        elif type(node) is Repeat:
            least, most = parts[0]
            times = float("inf") if node.high is None else node.high
            found[node] = (least * node.low, most and most * float(times))
        elif type(node) is Choice:
            found[node] = (min((w[0] for w in parts), default=0), max((w[1] for w in parts), default=0))
        else:
            found[node] = (sum(w[0] for w in parts), sum(w[1] for w in parts))
    return found
