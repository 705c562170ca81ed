"""The grammars of tools' arguments, in a family's notation."""

from collections.abc import Iterator, Sequence
from functools import cache

from chatshim.formats.notation import SIMPLE_KEY
from chatshim.formats.respell import Respeller
from chatshim.formats.syntax import Code, Tags
from chatshim.grammar import SchemaError, compile_schema
from chatshim.grammar.form import NOTHING, Node
from chatshim.grammar.syntax import OBJECT
from chatshim.request import Tool


def argument_grammars(
    tools: Sequence[Tool], notation: Tags | Code | None, *, required: bool, extra_keys: bool
) -> tuple[dict[str, Node], tuple[str, ...]]:
    """Each tool's grammar by its name, and what the grammars leave to validation."""

    @cache
    def respeller(bare_keys: bool) -> Respeller:
        return Respeller(notation, bare_keys=bare_keys)

    def spelled(root: Node, tool: Tool) -> Node:
        if notation is None and tool.parameters.get("type") == "object":
            return root
        try:
            node = respeller(all(map(SIMPLE_KEY.fullmatch, _keys(tool.parameters)))).arguments(root)
        except RecursionError:
            respeller.cache_clear()
            raise SchemaError("#: it is nested too deeply for this model's call syntax") from None
        if node is NOTHING:
            raise SchemaError("#: it allows no object of arguments that this model can write")
        return node

    grammars, relaxed = {}, list[str]()
    for tool in tools:
        try:
            schema = compile_schema(tool.parameters, extra_keys=extra_keys)
            grammars[tool.name], unenforced = spelled(schema.root, tool), schema.relaxed
        except SchemaError:
            if required or tool.strict:
                raise
            grammars[tool.name], unenforced = spelled(OBJECT, Tool({})), ("#",)
        relaxed += (f"{tool.name}{place}" for place in unenforced)
    return grammars, tuple(relaxed)


def _keys(schema: object) -> Iterator[str]:
    """Every key anywhere in a schema, among which are the names of its properties."""
    pending = [schema]
    for value in pending:
        if isinstance(value, dict):
            yield from value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
