"""What the grammars of arrays and objects need from the compiler that calls them."""

from collections.abc import Iterable
from typing import Protocol

from chatshim.grammar.cases import Solver
from chatshim.grammar.form import Node
from chatshim.grammar.limits import Budget
from chatshim.grammar.shape import Terms


class Values(Protocol):
    solver: Solver
    budget: Budget
    any_order: bool
    """Whether an object's optional keys may come in any order."""

    def value(self, terms: Terms) -> Node:
        """The JSON values that satisfy these subschemas."""

    def relax(self, places: Iterable[str]) -> None:
        """Records keywords that the grammar leaves to validation."""
