"""Builds a schema's grammar: a choice between its cases, and in each between the JSON types it allows."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from chatshim.grammar.ir.graph import Graph
from chatshim.grammar.ir.nodes import NOTHING, Literal, Node, Rule, choice, optional, sequence
from chatshim.grammar.ir.rewrite import factored
from chatshim.grammar.json_schema import numbers, strings
from chatshim.grammar.json_schema.arrays import array
from chatshim.grammar.json_schema.document import Document
from chatshim.grammar.json_schema.keywords import KeywordReader
from chatshim.grammar.json_schema.normalized import NEVER, NUMBERS, SCALARS, NormalizedSchema, Terms, kind_of
from chatshim.grammar.json_schema.objects import object_
from chatshim.grammar.json_schema.punctuation import VALUE
from chatshim.grammar.json_schema.solver import Solver
from chatshim.grammar.limits import SchemaError, TooLarge


class Compiler:
    """Builds one document's grammar. `relaxed` collects the keywords that it does not enforce."""

    def __init__(self, document: Document, *, extra_keys: bool, any_order: bool) -> None:
        self.any_order = any_order
        self.budget = document.budget
        self.solver = Solver(KeywordReader(document), extra_keys=extra_keys)
        self.relaxed: dict[str, None] = {}
        self._top = self.solver.reader.terms(document.root)
        self._nodes: dict[Terms, Node] = {(): VALUE, NEVER: NOTHING}
        self._pending: list[tuple[Rule, list[NormalizedSchema]]] = []

    def compile(self) -> tuple[Node, dict[str, Node]]:
        """Returns the grammar of the whole value, and of each named member if that value is an object."""
        root = self.value(self._top)
        options: dict[str, list[Node]] = {}
        for case in self.solver.cases(self._top):
            for name in case.names if "object" in case.kinds else ():
                options.setdefault(name, []).append(self.value(self.solver.member(case, name)))
        while self._pending:
            rule, cases = self._pending.pop()
            rule.body = self._either(cases)
        return root, {name: choice(*nodes) for name, nodes in options.items()}

    def value(self, terms: Terms) -> Node:
        if terms not in self._nodes:
            cases = self.solver.cases(terms)
            if all(case.kinds <= SCALARS for case in cases):
                self._nodes[terms] = self._either(cases)
            else:  # filled in later, so that it can refer to itself and so that depth costs no stack
                self._nodes[terms] = rule = Rule(terms[0].place.rpartition("/")[2])
                self._pending.append((rule, cases))
        return self._nodes[terms]

    def relax(self, places: Iterable[str]) -> None:
        self.relaxed.update(dict.fromkeys(places))

    def impossible_place(self, root: Node) -> str:
        """Returns the location of the innermost subschema that has to be satisfied and cannot be."""
        terms, seen = self._top, set()
        productive = Graph(choice(root, *self._nodes.values())).productive()
        while terms not in seen:
            seen.add(terms)
            schema = self.solver.reader.normalize(terms)
            needed = [self.solver.member(schema, name) for name in schema.required]
            needed += [schema.item(0)] * bool(schema.item_count.low)
            inner = (
                each for each in needed if each != NEVER and self._nodes.get(each, VALUE) not in productive
            )
            terms = next((each for each in inner if each in self._nodes), terms)
        return terms[0].place or "#"

    def _either(self, cases: list[NormalizedSchema]) -> Node:
        options: list[Node] = []
        for case in cases:
            self.budget.spend(40)
            self.relax(case.relaxed)
            try:
                options += self._options(case)
            except SchemaError as error:
                if str(error).startswith("#"):
                    raise
                raise SchemaError(f"{case.places_of('pattern', 'patternProperties')[0]}: {error}") from None
        return options[0] if len(options) == 1 else factored(options)

    def _options(self, schema: NormalizedSchema) -> Iterator[Node]:
        if schema.values is not None:
            as_number = schema.kinds != SCALARS and "fraction" in schema.kinds
            for value in self.solver.scalars(schema) or ():
                self.budget.spend(15)
                yield sequence(value, optional(".0") if as_number and kind_of(value) == "integer" else "")
            return
        if "object" in schema.kinds:
            yield object_(schema, self)
        if "array" in schema.kinds:
            yield array(schema, self)
        if "string" in schema.kinds:
            yield strings.quoted(strings.language(schema, self.budget, self.relax))
        if schema.kinds & NUMBERS:
            yield self._number(schema)
        for word in ("true", "false", "null"):
            if kind_of(word) in schema.kinds and word not in schema.excluded:
                yield Literal(word)

    def _number(self, schema: NormalizedSchema) -> Node:
        if (
            schema.multiples
            and (listed := self.solver.scalars(schema & NormalizedSchema(NUMBERS))) is not None
        ):
            return factored(self._options(NormalizedSchema(schema.kinds & NUMBERS, tuple(listed))))
        with suppress(TooLarge):
            return numbers.number(schema, self.budget)
        self.relax(schema.places_of("multipleOf"))
        return numbers.number(schema, self.budget, multiples=False)
