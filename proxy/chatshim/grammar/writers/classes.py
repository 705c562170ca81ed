"""Finds the broad character classes of a grammar, and the part that several of them can share.

xgrammar tries its whole vocabulary at each place where a broad class stands. Free text that must avoid a
marker has such a place after each letter of the marker, and they differ only in that letter. When their
common part is one rule, the vocabulary is tried once, and compiling takes a fifth of the time.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.graph import children
from chatshim.grammar.ir.nodes import Chars, Choice, Node, Ranges, Rule, Sequence

_FEWEST_SHARERS = 3


def broad_class(node: Node) -> Chars | None:
    """Returns the broad class that a node is, or that is its first option."""
    first = node.options[0] if type(node) is Choice else node
    return first if type(first) is Chars and _is_broad(first) else None


def split_classes(nodes: Iterable[Node]) -> dict[Node, list[Chars]]:
    """Splits the class of each sequence of a class and a rule, if others lead to that rule too.

    The first part is what all those classes hold. The second, if there is one, is the rest of this class.
    """
    leading_to: dict[Rule, dict[Node, Chars]] = defaultdict(dict)
    for node in nodes:
        match node:
            # A rule's loop to itself stays whole, since xgrammar has a shortcut for that.
            case Sequence((first, Rule() as rule)) if node not in children(rule.body)[:1]:
                if chars := broad_class(first):
                    leading_to[rule][node] = chars
    splits = {}
    for steps in leading_to.values():
        if len(classes := set(steps.values())) < _FEWEST_SHARERS:
            continue
        outside = {chars: charset.complement(charset.members(chars)) for chars in classes}
        if _is_broad(common := _without(*outside.values())):
            for node, chars in steps.items():
                rest = _without(outside[chars], common.ranges)
                splits[node] = [common, rest] if rest.ranges else [common]
    return splits


def _without(*excluded: Ranges) -> Chars:
    return Chars(charset.complement(charset.union(span for ranges in excluded for span in ranges)))


@lru_cache(maxsize=512)
def _is_broad(chars: Chars) -> bool:
    return sum(high - low + 1 for low, high in charset.members(chars)) >= 26
