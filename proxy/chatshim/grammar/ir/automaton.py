"""Intersections and complements of regular languages, worked out on a deterministic automaton."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.graph import widths
from chatshim.grammar.ir.nodes import (
    ANY_TEXT,
    EMPTY,
    NOTHING,
    Chars,
    Choice,
    Literal,
    Node,
    Ranges,
    Repeat,
    Rule,
    Sequence,
    Span,
    one_of,
    repeat,
    sequence,
)
from chatshim.grammar.ir.rewrite import factored, parts_of
from chatshim.grammar.limits import Budget, TooLarge

_STEPS_PER_INTERSECTION = 300_000

State = TypeVar("State", bound=Hashable)


def unfolded(
    start: State, moves: Callable[[State], Iterable[tuple[Node, State | None]]], budget: Budget
) -> Rule:
    """Returns a state machine's grammar, with one rule for each reachable state.

    `moves` gives a state's transitions, as a node and the next state. A move to None ends the text.
    """
    rules = {start: Rule("state")}
    queue = [start]
    for state in queue:
        options = []
        for step, target in moves(state):
            if target is not None and target not in rules:
                rules[target] = Rule("state")
                queue.append(target)
            options.append(step if target is None else sequence(step, rules[target]))
        budget.spend(20 + 20 * len(options))
        rules[state].body = factored(options)
    return rules[start]


class Automaton(NamedTuple):
    """A DFA that tells which of several languages contain a text. State 0 is the start."""

    letters: list[Ranges]
    """The alphabet: sets of characters that none of the languages tells apart."""
    moves: list[list[int]]
    verdicts: list[frozenset[int]]
    """For each state, the indexes of the languages that hold a text which ends there."""

    def language(
        self,
        wanted: set[frozenset[int]],
        budget: Budget,
        low: int = 0,
        high: int | None = None,
    ) -> Node:
        """Returns the grammar of the texts that have one of the wanted verdicts and a length in bounds."""
        ends = [verdict in wanted for verdict in self.verdicts]
        distance = self._distances(ends)
        if 0 not in distance:
            return NOTHING
        same = self._representatives(ends, budget)
        steps: dict[int, list[tuple[Node, int]]] = {}
        for state in dict.fromkeys(same[state] for state in distance):
            spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
            for letter, target in zip(self.letters, self.moves[state], strict=True):
                if target in distance:
                    spans[same[target]] += letter
            budget.spend(sum(map(len, spans.values())))
            steps[state] = [(Chars(charset.union(ranges)), target) for target, ranges in spans.items()]

        def moves(at: tuple[int, int]) -> Iterable[tuple[Node, tuple[int, int] | None]]:
            state, length = at
            if ends[state] and [target for _, target in steps[state]] == [state]:
                yield (
                    repeat(steps[state][0][0], max(low - length, 0), None if high is None else high - length),
                    None,
                )
                return
            for step, target in steps[state]:
                if high is None:
                    yield step, (target, min(length + 1, low))
                elif length + 1 + distance[target] <= high:
                    yield step, (target, length + 1)
            if ends[state] and length >= low:
                yield EMPTY, None

        return unfolded((same[0], 0), moves, budget)

    def _distances(self, ends: list[bool]) -> dict[int, int]:
        """Returns how many characters each state is from an accepting one, if it can reach one."""
        sources = defaultdict(list)
        for state, targets in enumerate(self.moves):
            for target in set(targets):
                sources[target].append(state)
        queue = [state for state, end in enumerate(ends) if end]
        distance = dict.fromkeys(queue, 0)
        for state in queue:
            for source in sources[state]:
                if source not in distance:
                    distance[source] = distance[state] + 1
                    queue.append(source)
        return distance

    def _representatives(self, ends: list[bool], budget: Budget) -> list[int]:
        """Maps each state to the first equivalent one (Moore's algorithm, for as long as it is cheap)."""
        kinds = list(map(int, ends))
        for _ in range(24):
            budget.spend(len(kinds) * (1 + len(self.letters) // 16))
            first: dict[tuple[int, ...], int] = {}
            finer = [
                first.setdefault((kinds[state], *map(kinds.__getitem__, targets)), state)
                for state, targets in enumerate(self.moves)
            ]
            if finer == kinds:
                return kinds
            kinds = finer
        return list(range(len(kinds)))


def combine(languages: list[Node], budget: Budget) -> Automaton:
    """Builds one DFA for the languages by subset construction. Their rules may only be tail-recursive."""
    nfa = _Nfa(len(languages), budget)
    starts = [nfa.entry(language, end) for end, language in enumerate(languages)]
    letters, letters_of = _alphabet({chars for chars, _ in nfa.reads.values()}, budget)
    states = [nfa.closure(starts)]
    numbers = {states[0]: 0}
    after: dict[tuple[int, ...], int] = {}
    moves = []
    for state in states:
        targets: list[list[int]] = [[] for _ in letters]
        for position in state & nfa.reads.keys():
            chars, target = nfa.reads[position]
            for letter in letters_of[chars]:
                targets[letter].append(target)
        budget.spend(5 + len(letters) // 2 + sum(map(len, targets)) // 4)
        keys = list(map(tuple, targets))
        for key in keys:
            if key not in after:
                reached = nfa.closure(key)
                after[key] = numbers.setdefault(reached, len(states))
                if after[key] == len(states):
                    states.append(reached)
        moves.append([after[key] for key in keys])
    ends = frozenset(range(len(languages)))
    return Automaton(letters, moves, [state & ends for state in states])


class _Nfa:
    """A nondeterministic automaton. Its first positions are the ends of the languages."""

    def __init__(self, ends: int, budget: Budget) -> None:
        self.budget = budget
        self.skips: list[list[int]] = [[] for _ in range(ends)]
        self.reads: dict[int, tuple[Chars, int]] = {}
        self.entries: dict[tuple[Rule, int], int] = {}

    def entry(self, root: Node, end: int) -> int:
        """Adds `root` to the automaton, and returns the position from which reading it leads to `end`."""
        start = self._position()
        pending = [(start, root, end)]
        while pending:
            here, node, then = pending.pop()
            if isinstance(node, Chars):
                self.skips[here].append(reader := self._position())
                self.reads[reader] = (node, then)
            elif isinstance(node, Choice):
                self.budget.spend(len(node.options))
                pending += [(here, option, then) for option in node.options]
            elif isinstance(node, Rule):
                if (node, then) not in self.entries:
                    self.entries[node, then] = self._position()
                    pending.append((self.entries[node, then], node.body, then))
                self.skips[here].append(self.entries[node, then])
            else:
                pending += self._chain(here, node, then)
        return start

    def _chain(self, here: int, node: Literal | Sequence | Repeat, then: int) -> list[tuple[int, Node, int]]:
        items: Iterable[Node]
        if isinstance(node, Repeat):
            items = (node.item for _ in range(node.low if node.high is None else node.high))
        else:
            items = node.items if isinstance(node, Sequence) else map(one_of, node.text)
        links = []
        for count, item in enumerate(items):
            if isinstance(node, Repeat) and count >= node.low:
                self.skips[here].append(then)
            links.append((here, item, here := self._position()))
        if isinstance(node, Repeat) and node.high is None:
            self.skips[here].append(here := self._position())
            links.append((here, node.item, here))
        if isinstance(node, Sequence):  # so that a rule in last place is entered once for each `then`
            links[-1] = (*links[-1][:2], then)
        self.skips[here].append(then)
        return links

    def _position(self) -> int:
        self.budget.spend(3)
        self.skips.append([])
        return len(self.skips) - 1

    def closure(self, positions: Iterable[int]) -> frozenset[int]:
        queue = list(positions)
        seen = set(queue)
        for position in queue:
            for target in self.skips[position]:
                if target not in seen:
                    seen.add(target)
                    queue.append(target)
        self.budget.spend(2 + len(seen) // 2)
        return frozenset(position for position in seen if not self.skips[position])


def _alphabet(sets: set[Chars], budget: Budget) -> tuple[list[Ranges], dict[Chars, list[int]]]:
    ranges = {chars: charset.members(chars) for chars in sets}
    spans = [span for group in (charset.EVERY, *ranges.values()) for span in group]
    cuts = sorted({point for low, high in spans for point in (low, high + 1)})
    holders: list[list[Chars]] = [[] for _ in cuts[1:]]
    for chars, group in ranges.items():
        for low, high in group:
            covered = holders[bisect_left(cuts, low) : bisect_left(cuts, high + 1)]
            budget.spend(2 + len(covered) // 4)
            for holder in covered:
                holder.append(chars)
    letters = defaultdict(list)
    for index, holder in enumerate(holders):
        if cuts[index] != 0xD800:
            letters[tuple(holder)].append((cuts[index], cuts[index + 1] - 1))
    letters_of: dict[Chars, list[int]] = {chars: [] for chars in sets}
    for letter, holding in enumerate(letters):
        for chars in holding:
            letters_of[chars].append(letter)
    return list(map(tuple, letters.values())), letters_of


def intersection(
    wanted: list[Node], unwanted: list[Node], length: Span, budget: Budget, relax: Callable[..., None]
) -> Node:
    """Returns the texts of this length that are in each wanted language and in no unwanted one.

    If that costs too much, the result is looser, and `relax` gets the keywords that are not enforced.
    """
    first = wanted[0] if wanted else ANY_TEXT
    if length.is_empty:
        return NOTHING
    if len(wanted) < 2 and not unwanted and (fitted := _fitted(first, length)):
        return fitted
    try:
        automaton = combine(wanted + unwanted, budget.part(_STEPS_PER_INTERSECTION))
        for span in dict.fromkeys((length, Span(length.low), Span())):
            try:
                effort = budget.part(_STEPS_PER_INTERSECTION)
                exact = automaton.language({frozenset(range(len(wanted)))}, effort, span.low, span.high)
            except TooLarge:
                if span != Span():
                    relax("minLength" if span.high is None else "maxLength")
            else:
                return Rule("text", exact, looser=first)
    except TooLarge:
        pass
    relax("pattern", "format", "not", "minLength", "maxLength")
    return first


def _fitted(node: Node, length: Span) -> Node | None:
    """Returns the language cut to this length, if that takes no more than new counts for one repeat."""
    if length == Span():
        return node
    width = widths(node)
    if length.holds(*width[node]):
        return node
    parts = parts_of(node)
    varying = [part for part in parts if width[part][0] != width[part][1]]
    if len(varying) != 1 or not isinstance(run := varying[0], Repeat) or width[run.item] != (1, 1):
        return None
    fixed = width[node][0] - run.low
    counts = Span(run.low, run.high) & Span(
        length.low - fixed, None if length.high is None else length.high - fixed
    )
    return sequence(*(repeat(run.item, counts.low, counts.high) if part is run else part for part in parts))
