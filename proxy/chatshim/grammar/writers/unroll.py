"""Removes a grammar's cycles for the regex writer: tail recursion exactly, and the rest by a depth limit."""

from collections import defaultdict

from chatshim.grammar.ir.graph import Graph, children, children_and_looser, walk
from chatshim.grammar.ir.nodes import EMPTY, NOTHING, Node, Repeat, Rule, Sequence, choice, repeat, sequence
from chatshim.grammar.ir.rewrite import rebuilt
from chatshim.grammar.limits import Budget, TooLarge

UNSOLVED = Rule("unwieldy")
"""Takes the place of a loop that took too long to solve."""

_STEPS_PER_LOOP = 100_000


class Unroller:
    def __init__(self, root: Node, budget: Budget) -> None:
        self.root = root
        self.budget = budget
        self.loops: dict[Node, Node] = {}
        self.groups: dict[Node, int] = {}
        self.entries: set[Node] = set()
        graph = Graph(root, children_and_looser)
        order = {node: index for index, node in enumerate(graph.nodes)}
        for number, group in enumerate(graph.cycles()):
            inside = set(group)
            if not all(_recurs_last(node, inside) for node in group):
                self.groups |= dict.fromkeys(group, number)
                returned_to = [n for n in group if any(order[p] < order[n] for p in graph.parents[n])]
                self.entries |= _minimal_entries(returned_to, inside, budget)
                continue
            effort = budget.part(_STEPS_PER_LOOP)
            for node in group:
                if node is root or not inside.issuperset(graph.parents[node]):
                    try:
                        self.loops[node] = _solved(node, inside, effort)
                    except TooLarge:
                        self.loops[node] = UNSOLVED

    def unrolled(self, depth: int) -> Node:
        """Returns the grammar with recursion cut at this depth. Only rules with a `looser` form remain."""

        def below(at: tuple[Node, int]) -> list[tuple[Node, int]]:
            node, left = at
            if node in self.loops:
                return [(self.loops[node], depth)]
            left -= node in self.entries
            group = self.groups.get(node, -1)
            parts = children_and_looser(node) if left >= 0 else ()
            self.budget.spend(1 + len(parts))
            return [(part, left if self.groups.get(part) == group else depth) for part in parts]

        flat: dict[tuple[Node, int], Node] = {}
        for at in walk([(self.root, depth)], below):
            node, parts = at[0], [flat[each] for each in below(at)]
            if node is UNSOLVED or not children(node):
                flat[at] = node
            elif not parts:
                flat[at] = NOTHING
            elif isinstance(node, Rule) or node in self.loops:
                flat[at] = (
                    parts[0] if len(parts) == 1 or NOTHING in parts else Rule("either", parts[0], parts[1])
                )
            else:
                flat[at] = rebuilt(node, parts)
        return flat[self.root, depth]


def _minimal_entries(entries: list[Node], inside: set[Node], budget: Budget) -> set[Node]:
    """Drops each entry whose every cycle passes another, since one level of nesting would count twice."""
    between = inside.difference(entries)
    for entry in entries:
        reached = walk(children_and_looser(entry), lambda n: children_and_looser(n) if n in between else ())
        budget.spend(len(reached))
        if entry not in reached:
            between.add(entry)
    return inside - between


def _recurs_last(node: Node, inside: set[Node]) -> bool:
    if isinstance(node, Sequence):
        return inside.isdisjoint(node.items[:-1])
    return not isinstance(node, Repeat) or node.high == 1


def _solved(start: Node, inside: set[Node], budget: Budget) -> Node:
    """Returns a group of tail-recursive rules as one node without cycles, by state elimination."""
    edges: dict[Node | None, dict[Node | None, Node]] = {}
    sources: dict[Node | None, dict[Node | None, None]] = defaultdict(dict)

    def add_edge(source: Node | None, label: Node, target: Node | None) -> None:
        budget.spend(5)
        labels = edges.setdefault(source, {})
        labels[target] = choice(labels.get(target, NOTHING), label)
        sources[target][source] = None

    states = walk([start], lambda node: filter(inside.__contains__, children(node)))
    add_edge(None, EMPTY, start)
    for node in states:
        if isinstance(node, Sequence):
            add_edge(node, sequence(*node.items[:-1]), node.items[-1])
            continue
        for child in (*children(node), *[EMPTY] * (isinstance(node, Repeat) and not node.low)):
            add_edge(node, *((EMPTY, child) if child in inside else (child, None)))
    # What stands between rules goes first, and then the rules furthest from the start.
    for node in sorted(states, key=lambda node: isinstance(node, Rule)):
        onward = edges.pop(node)
        loop = repeat(onward.pop(node, NOTHING))
        for source in filter(edges.__contains__, sources.pop(node)):
            inward = edges[source].pop(node)
            for target, label in onward.items():
                add_edge(source, sequence(inward, loop, label), target)
    return edges[None][None]
