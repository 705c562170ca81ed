"""The results of compiling a constraint."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from chatshim.grammar.ir.nodes import NOTHING, Node
from chatshim.grammar.limits import SchemaError
from chatshim.grammar.writers.gbnf import print_gbnf
from chatshim.grammar.writers.regex import Regex, print_regex


class Grammar:
    """A grammar, written on demand in each server's dialect. Writing it may raise SchemaError."""

    def __init__(self, root: Node) -> None:
        self.root = root

    @cached_property
    def gbnf(self) -> str:
        return print_gbnf(self.root)

    @property
    def regex(self) -> str:
        """The unanchored regex for the whole text. Recursion is cut at `MAX_RECURSION` levels or fewer."""
        return self._regex.text

    @property
    def has_regex(self) -> bool:
        try:
            return bool(self._regex)
        except SchemaError:
            return False

    @property
    def regex_is_looser(self) -> bool:
        """Whether the regex matches texts that the grammar does not, because an exact one would not fit."""
        return self._regex.is_looser

    @cached_property
    def _regex(self) -> Regex:
        return print_regex(self.root)


@dataclass(frozen=True, eq=False)
class Compiled:
    """A compiled constraint of any kind: its grammar, and a function that validates a reply."""

    root: Node
    """The top node of the grammar. For a schema it is one JSON value with no whitespace around it."""
    grammar: Grammar
    relaxed: tuple[str, ...]
    """JSON Pointers to the keywords that the grammar does not enforce, which only validation checks."""
    find_error: Callable[[str], str | None]
    """Returns what is wrong with a whole reply, in words fit to show the model, or None."""

    @property
    def weight(self) -> int:
        return len(self.grammar.gbnf)


@dataclass(frozen=True, eq=False)
class Schema(Compiled):
    """A compiled JSON Schema."""

    members: dict[str, Node]
    """The value grammar of each property that the top-level object names, in the schema's order."""
    automaton_bytes: int = 0
    """The memory of the validator's compiled patterns."""

    @property
    def weight(self) -> int:
        # Automata count for more than their memory, since a very small request can bring them.
        return super().weight + self.automaton_bytes // 4

    def member(self, name: str) -> Node:
        return self.members.get(name, NOTHING)
