"""What the grammars of arrays and objects need from the compiler that calls them."""

from collections.abc import Iterable
from typing import Protocol

from chatshim.grammar.ir.nodes import Node
from chatshim.grammar.json_schema.cases import Solver
from chatshim.grammar.json_schema.normalized import Terms
from chatshim.grammar.limits import Budget


class Values(Protocol):
    solver: Solver
    budget: Budget
    any_order: bool
    """Whether an object's optional keys may come in any order."""

    def value(self, terms: Terms) -> Node:
        """The JSON values that satisfy these subschemas."""

    def relax(self, places: Iterable[str]) -> None:
        """Records keywords that the grammar leaves to validation."""
