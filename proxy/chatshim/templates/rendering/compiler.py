"""How a template becomes Python: with budget checks, and with plain dicts read in line."""

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.ext import Extension
from jinja2.parser import Parser

DICT_ATTRIBUTES = frozenset(dir(dict))
_MUTATORS = frozenset(
    {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "setdefault", "sort", "update"}
)


class MeteredCode(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        for loop in list(node.find_all(nodes.For)):
            loop.body.insert(0, nodes.ExprStmt(nodes.Const(None), lineno=loop.lineno))
        for assignment in list(node.find_all(nodes.Assign)):
            if any(assignment.find_all((nodes.Add, nodes.Concat, nodes.Filter))):
                assignment.node = _runtime_call("budget.checked", assignment.node)
        for call in list(node.find_all(nodes.Call)):
            if isinstance(call.node, nodes.Getattr) and call.node.attr in _MUTATORS:
                call.node = _runtime_call("context.mutator", call.node.node, nodes.Const(call.node.attr))
        super().visit_Template(node, frame)

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline("concat, budget = context.collect, context.budget")
        self.writeline("clock, Namespace = environment.clock, environment.namespace")

    def visit_ExprStmt(self, node: nodes.ExprStmt, frame: Frame) -> None:
        # Templates have no syntax for this node here, so it is free to mark the start of a loop's body.
        self.writeline(f"if clock() > budget.next_check: context.checkpoint({frame.buffer or ''})", node)

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if node.attr in DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
        else:
            self._write_lookup(node.node, node.attr, "getattr", frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        key = node.arg.value if isinstance(node.arg, nodes.Const) else None
        if isinstance(key, str) and key not in DICT_ATTRIBUTES:
            self._write_lookup(node.node, key, "lookup_missed", frame)
        else:
            super().visit_Getitem(node, frame)

    def _write_lookup(self, owner: nodes.Expr, key: str, otherwise: str, frame: Frame) -> None:
        self.write(f"(owner[{key!r}] if type(owner := ")
        self.visit(owner, frame)
        self.write(f") is dict and {key!r} in owner else environment.{otherwise}(owner, {key!r}))")

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        if isinstance(node.node, nodes.InternalName):
            self.write(f"{node.node.name}(")
            for argument in node.args:
                self.visit(argument, frame)
                self.write(", ")
            self.write(")")
        else:
            super().visit_Call(node, frame, forward_caller=forward_caller)


def _runtime_call(function: str, *arguments: nodes.Node) -> nodes.Call:
    """A call that bypasses the sandbox. Templates cannot spell an InternalName."""
    # Jinja locks this node's constructor.
    name = object.__new__(nodes.InternalName)
    nodes.Node.__init__(name, function)
    return nodes.Call(name, list(arguments), [], None, None, lineno=arguments[0].lineno)


class GenerationTags(Extension):
    """`{% generation %}` marks text for training and changes nothing in a prompt."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)
