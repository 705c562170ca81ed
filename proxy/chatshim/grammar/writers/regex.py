"""Writes one regular expression, in the syntax that Rust's regex and Python's interegular both read."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.graph import Graph, children_and_looser, walk
from chatshim.grammar.ir.nodes import EMPTY, NOTHING, Chars, Choice, Literal, Node, Repeat, Rule, Sequence
from chatshim.grammar.ir.rewrite import mapped, pruned
from chatshim.grammar.limits import UNREACHABLE, Budget, SchemaError
from chatshim.grammar.writers import QUANTIFIERS
from chatshim.grammar.writers.unroll import UNSOLVED, Unroller

MAX_RECURSION = 5
"""The most levels of recursion that a regex allows. It allows fewer where it would grow too large."""

MAX_POSITIONS = 20_000
"""The largest regex, in characters and classes once repeats are written out, as the server must do."""

QUICK_POSITIONS = 2_000
"""The size that interegular compiles in about a second. Its time grows with the square of the size."""

_USUAL_RECURSION = 3
_PART_POSITIONS = (QUICK_POSITIONS, 600, 200, 40)
_MAX_NESTING = 60  # Rust's limit is 250, and it counts up to four levels for each group

_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$\x00-\x1f\x7f]")


class Regex(NamedTuple):
    text: str
    is_looser: bool


class _Piece(NamedTuple):
    positions: float
    nesting: int
    is_looser: bool
    parts: "tuple[str | _Piece, ...]"
    """The text, which is joined only at the end, since most of what is measured is never written."""


_TOO_LARGE = _Piece(float("inf"), 0, False, ())


def print_regex(root: Node) -> Regex:
    """Returns a regex that is quick to compile if there is one, giving up first exactness and then depth."""
    budget = Budget()
    root = _compacted(root)
    unroller = Unroller(pruned(root, Graph(root)), budget)
    unrolled = cache(unroller.unrolled)

    @cache
    def printed(depth: int, part_limit: int) -> _Piece:
        flat = unrolled(depth if unroller.groups else 1)
        return _TOO_LARGE if flat is NOTHING else _RegexPrinter(part_limit, budget).piece(flat)

    usual = _USUAL_RECURSION if unroller.groups else 1
    for depth in range(usual, 0, -1):
        for part_limit in _PART_POSITIONS:
            if (best := printed(depth, part_limit)).positions > QUICK_POSITIONS:
                continue
            for more in range(depth + 1, MAX_RECURSION + 1) if depth == _USUAL_RECURSION else ():
                deeper = printed(more, part_limit)
                if deeper.positions > QUICK_POSITIONS or deeper.is_looser > best.is_looser:
                    break
                best = deeper
            return Regex(_joined(best), best.is_looser)
    # It is slow whatever is done, so only loosening that saves much is worth its price.
    for depth in (2, 1, *range(3, MAX_RECURSION + 1)) if unroller.groups else (1,):
        loosest = printed(depth, _PART_POSITIONS[-1])
        exact = printed(depth, _PART_POSITIONS[0])
        best = exact if exact.positions <= min(1.5 * loosest.positions, MAX_POSITIONS) else loosest
        if best.positions <= MAX_POSITIONS:
            return Regex(_joined(best), best.is_looser)
    raise SchemaError(
        f"#: it does not fit a regular expression of {MAX_POSITIONS:,} positions, "
        f"{_MAX_NESTING} nested groups and {MAX_RECURSION} levels of recursion"
    )


def _compacted(root: Node) -> Node:
    rules = (node for node in walk([root], children_and_looser) if type(node) is Rule)
    return mapped(root, {rule: rule.looser for rule in rules if rule.is_compact and rule.looser})


def _joined(piece: _Piece) -> str:
    texts = []
    pending: list[str | _Piece] = [piece]
    while pending:
        if isinstance(part := pending.pop(), str):
            texts.append(part)
        else:
            pending += reversed(part.parts)
    return "".join(texts)


class _RegexPrinter:
    """Writes a grammar that has no cycles. A counted repeat or a rule over `part_limit` is loosened."""

    def __init__(self, part_limit: int, budget: Budget) -> None:
        self.part_limit = part_limit
        self.budget = budget
        self.pieces: dict[Node, _Piece] = {UNSOLVED: _TOO_LARGE}

    def piece(self, root: Node) -> _Piece:
        nodes = walk([root], children_and_looser)
        self.budget.spend(2 * len(nodes))
        for node in nodes:
            if node is not UNSOLVED:
                piece = self._piece(node)
                self.pieces[node] = piece if piece.nesting <= _MAX_NESTING else _TOO_LARGE
        return self.pieces[root]

    def _piece(self, node: Node) -> _Piece:
        if isinstance(node, Literal):
            return _Piece(len(node.text), 0, False, (_SPECIAL.sub(_escaped, node.text),))
        if isinstance(node, Chars):
            return _Piece(1 + len(node.ranges) // 4, 0, False, (_class(node),))
        if isinstance(node, Sequence):
            return _composed(*(self.pieces[item] for item in node.items))
        if isinstance(node, Choice):
            if not node.options:
                return _TOO_LARGE  # "Nothing" has no portable syntax, so what holds it is loosened.
            options = [
                part for option in node.options if option != EMPTY for part in ("|", self.pieces[option])
            ]
            return _composed("(?:", *options[1:], ")?" if EMPTY in node.options else ")")
        if isinstance(node, Repeat):
            return self._repeat(node)
        exact, *looser = (self.pieces[part] for part in children_and_looser(node))
        if exact.positions > max(self.part_limit, 1.5 * looser[0].positions):
            return looser[0]._replace(is_looser=True)
        return exact

    def _repeat(self, node: Repeat) -> _Piece:
        item = self.pieces[node.item]
        if not (
            isinstance(node.item, Chars) or (isinstance(node.item, Choice) and EMPTY not in node.item.options)
        ):
            item = _composed("(?:", item, ")")
        low, high = node.low, node.high
        most = max(2, self.part_limit / max(item.positions, 1))
        if high is not None and high > most:
            high = None
        if high is None and low > most:
            low = 1
        suffix = QUANTIFIERS.get((low, high)) or (f"{{{low}}}" if low == high else f"{{{low},{high or ''}}}")
        is_looser = (
            item.is_looser or low != node.low or (high is None and (node.high or UNREACHABLE) < UNREACHABLE)
        )
        return _Piece(item.positions * (high or max(low, 1)), item.nesting, is_looser, (item, suffix))


def _composed(*parts: str | _Piece) -> _Piece:
    pieces = [part for part in parts if not isinstance(part, str)]
    nesting = max((piece.nesting for piece in pieces), default=0) + (parts[0] == "(?:")
    return _Piece(sum(p.positions for p in pieces), nesting, any(p.is_looser for p in pieces), parts)


def _escaped(found: re.Match[str]) -> str:
    return f"\\{found[0]}" if found[0].isprintable() else _in_class(ord(found[0]))


def _in_class(point: int) -> str:
    # interegular has no \u, and Rust gives && and ~~ a meaning.
    return f"\\x{point:02x}" if point < 0x20 or chr(point) in "\\[]^-&~|\x7f" else chr(point)


@lru_cache(maxsize=512)
def _class(chars: Chars) -> str:
    inside = charset.members(chars)
    if inside == charset.EVERY:
        return r"(?:.|\n)"
    negated = sum(high - low for low, high in inside) > charset.LAST // 2  # interegular lists every member
    spans = (
        map(_in_class, dict.fromkeys(span)) for span in (charset.complement(inside) if negated else inside)
    )
    return f"[{'^' * negated}{''.join(map('-'.join, spans))}]"
