"""Prints one regular expression, in the syntax that Rust's regex and Python's interegular both read."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from chatshim.grammar import charset
from chatshim.grammar.form import (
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
from chatshim.grammar.graph import Graph, children, walk
from chatshim.grammar.limits import Budget, SchemaError, TooLarge
from chatshim.grammar.rewrite import pruned, rebuilt

RECURSION_DEPTHS = (5, 4, 3, 2, 1)
"""How often a recursive rule may be entered within itself: the most that keeps the regex comfortable."""

MAX_POSITIONS = 200_000
"""Characters and classes, with counted repeats written out, as the server's automaton will have them."""

_COMFORTABLE_POSITIONS = 30_000
_MAX_PART_POSITIONS = 20_000
_MAX_NESTING = 60  # interegular's parser recurses for each group
_STEPS = 400_000

_SUFFIXES = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_CONTROLS = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


class Regex(NamedTuple):
    text: str
    is_looser: bool


class _Piece(NamedTuple):
    text: str
    positions: int
    nesting: int = 0
    is_atom: bool = True
    is_looser: bool = False


def print_regex(root: Node) -> Regex:
    root = pruned(root, Graph(root))
    unroller = _Unroller(Graph(root))
    for loosen in (False, True):
        printer = _Printer(loosen)
        best = None
        # Shallow first: each further level costs several times the last.
        for depth in reversed(RECURSION_DEPTHS):
            try:
                flat = unroller.flattened(root, depth)
                piece = printer.piece(flat) if flat is not NOTHING else None
            except TooLarge:
                break
            if piece and best and depth > 2 and piece.positions > _COMFORTABLE_POSITIONS:
                break
            best = piece
            if not unroller.recursive:
                break
        if best:
            return Regex(best.text, best.is_looser)
    raise SchemaError(f"#: as a regular expression it is empty, or over the limit of {MAX_POSITIONS:,} positions")


class _Unroller:
    """Takes the cycles out: exactly where a rule recurs only at its end, else by cutting at a depth."""

    def __init__(self, graph: Graph) -> None:
        self.loops: dict[Node, Node] = {}
        self.recursive: dict[Node, int] = {}
        self.entries: set[Node] = set()
        order = {node: index for index, node in enumerate(graph.nodes)}
        budget = Budget(_STEPS, Budget())
        for number, group in enumerate(graph.cycles()):
            inside = set(group)
            if all(_recurs_last(node, inside) for node in group):
                used = [n for n in group if n is graph.nodes[-1] or not inside.issuperset(graph.parents[n])]
                self.loops |= {node: _solved(node, inside, budget) for node in used}
            else:
                self.recursive |= dict.fromkeys(group, number)
                self.entries |= {c for n in group for c in children(n) if c in inside and order[c] >= order[n]}

    def flattened(self, root: Node, depth: int) -> Node:
        def below(at: tuple[Node, int]) -> list[tuple[Node, int]]:
            node, left = at
            if node in self.loops:
                return [(self.loops[node], depth)]
            left -= node in self.entries
            group = self.recursive.get(node, -1)
            return [(c, left if self.recursive.get(c) == group else depth) for c in children(node) if left >= 0]

        flat: dict[tuple[Node, int], Node] = {}
        for at in walk([(root, depth)], below):
            node, parts = at[0], [flat[each] for each in below(at)]
            if not parts:
                flat[at] = NOTHING if children(node) else node
            elif isinstance(node, Rule) and node.looser:
                flat[at] = Rule(node.name, parts[0], node.looser)
            else:
                flat[at] = parts[0] if isinstance(node, Rule) or node in self.loops else rebuilt(node, parts)
        return flat[root, depth]


def _recurs_last(node: Node, inside: set[Node]) -> bool:
    if isinstance(node, Sequence):
        return inside.isdisjoint(node.items[:-1])
    return not isinstance(node, Repeat) or node.high == 1


def _solved(start: Node, inside: set[Node], budget: Budget) -> Node:
    """State elimination. If that takes too long, the result is a repeat too large for any regex."""
    edges: dict[Node | None, dict[Node | None, Node]] = {}
    sources: dict[Node | None, dict[Node | None, None]] = defaultdict(dict)

    def link(source: Node | None, label: Node, target: Node | None) -> None:
        budget.spend(5)
        labels = edges.setdefault(source, {})
        labels[target] = choice(labels.get(target, NOTHING), label)
        sources[target][source] = None

    states = walk([start], lambda node: filter(inside.__contains__, children(node)))
    link(None, EMPTY, start)
    for node in states:
        if isinstance(node, Sequence):
            link(node, sequence(*node.items[:-1]), node.items[-1])
            continue
        for child in (*children(node), *[EMPTY] * (isinstance(node, Repeat) and not node.low)):
            link(node, *((EMPTY, child) if child in inside else (child, None)))
    # What stands between rules goes first, and then the rules furthest from the start.
    for node in sorted(states, key=lambda node: isinstance(node, Rule)):
        onward = edges.pop(node)
        loop = repeat(onward.pop(node, NOTHING))
        for source in filter(edges.__contains__, sources.pop(node)):
            inward = edges[source].pop(node)
            for target, label in onward.items():
                link(source, sequence(inward, loop, label), target)
    return edges[None][None]


class _Printer:
    """Where a part with a looser stand-in is too large, or always with `loosen`, prints the stand-in."""

    def __init__(self, loosen: bool) -> None:
        self.loosen = loosen
        self.pieces: dict[Node, _Piece | None] = {}
        self.room = 100 * MAX_POSITIONS

    def piece(self, root: Node) -> _Piece:
        for node in walk([root], lambda node: () if node in self.pieces else children(node)):
            if node not in self.pieces:
                self.pieces[node] = self._piece(node)
        if not (piece := self.pieces[root]):
            raise TooLarge
        return piece

    def _piece(self, node: Node) -> _Piece | None:
        if isinstance(node, Literal):
            return _Piece("".join(map(_escaped, node.text)), len(node.text), is_atom=len(node.text) == 1)
        if isinstance(node, Chars):
            return _Piece(_class(node), 1 + len(node.ranges) // 8)
        if isinstance(node, Rule):
            exact = self.pieces[node.body]
            if exact and exact.positions <= (_MAX_PART_POSITIONS if not self.loosen else 0):
                return exact
            return self.pieces[node.looser]
        return None
