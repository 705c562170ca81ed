"""Questions about a grammar as a whole. Chains of rules can be very long, so nothing here recurses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from chatshim.grammar.form import EMPTY, Chars, Choice, Literal, Node, Repeat, Rule, Sequence


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Sequence):
        return node.items
    if isinstance(node, Choice):
        return node.options
    if isinstance(node, Rule):
        return (node.body,)
    return (node.item,) if isinstance(node, Repeat) else ()


def walk(roots: Iterable[Node], below: Callable[[Node], Iterable[Node]] = children) -> list[Node]:
    """Every node once, each after those below it unless a cycle prevents that."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[tuple[Node, Iterator[Node]]] = [(EMPTY, iter(roots))]
    while path:
        for child in path[-1][1]:
            if child not in seen:
                seen.add(child)
                if isinstance(child, (Literal, Chars)):
                    order.append(child)
                else:
                    path.append((child, iter(below(child))))
                    break
        else:
            order.append(path.pop()[0])
    return order[:-1]


class Graph:
    def __init__(self, root: Node) -> None:
        self.nodes = walk([root])
        self.parents: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for child in children(node):
                self.parents[child].append(node)

    def productive(self) -> set[Node]:
        """The nodes that match some text."""
        return self._built_from([node for node in self.nodes if isinstance(node, (Literal, Chars))])

    def nullable(self) -> set[Node]:
        """The nodes that match the empty text."""
        return self._built_from([EMPTY])

    def _built_from(self, leaves: list[Node]) -> set[Node]:
        queue = leaves + [node for node in self.nodes if isinstance(node, Repeat) and not node.low]
        found = set(queue)
        missing: dict[Node, int] = {}
        for node in queue:
            for parent in self.parents[node]:
                if isinstance(parent, Sequence):
                    missing[parent] = missing.get(parent, len(parent.items)) - 1
                    if missing[parent]:
                        continue
                if parent not in found:
                    found.add(parent)
                    queue.append(parent)
        return found

    def cycles(self) -> list[list[Node]]:
        """The groups of nodes that all lead to each other (Kosaraju's algorithm)."""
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
    """The least and most characters that each node matches; for a node in a cycle, a safe estimate."""
    found: dict[Node, tuple[int, float]] = {}
    for node in walk([root]):
        below = [found.get(child, (0, float("inf"))) for child in children(node)]
        if isinstance(node, Literal):
            found[node] = (len(node.text), len(node.text))
        elif isinstance(node, Chars):
            found[node] = (1, 1)
        elif isinstance(node, Repeat):
            least, most = below[0]
            times = float("inf") if node.high is None else node.high
            found[node] = (least * node.low, most and most * float(times))
        elif isinstance(node, Choice):
            found[node] = (min((w[0] for w in below), default=0), max((w[1] for w in below), default=0))
        else:
            found[node] = (sum(w[0] for w in below), sum(w[1] for w in below))
    return found
