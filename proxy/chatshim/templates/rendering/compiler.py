"""Adds the budget's checks to the Python code that Jinja generates for a template.

Jinja has no hook that runs in every loop, so this extends its code generator. That class's methods are not a
stable API, which is why the version of Jinja has an upper bound.
"""

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame

MUTATORS = frozenset(
    {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "setdefault", "sort", "update"}
)
CHECK_SIZE_FILTER, MUTATOR_FILTER = "chatshim.check_size", "chatshim.mutator"


class BudgetedCodeGenerator(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        for loop in list(node.find_all(nodes.For)):
            loop.body.insert(0, nodes.ExprStmt(nodes.Const(None), lineno=loop.lineno))
        for assignment in list(node.find_all(nodes.Assign)):
            if any(assignment.find_all((nodes.Add, nodes.Concat, nodes.Filter))):
                assignment.node = _filtered(assignment.node, CHECK_SIZE_FILTER)
        for call in list(node.find_all(nodes.Call)):
            if isinstance(call.node, nodes.Getattr) and call.node.attr in MUTATORS:
                call.node = _filtered(call.node.node, MUTATOR_FILTER, nodes.Const(call.node.attr))
        super().visit_Template(node, frame)

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline("concat, budget, clock = context.budget.join, context.budget, environment.clock")

    def visit_ExprStmt(self, node: nodes.ExprStmt, frame: Frame) -> None:
        # Templates have no syntax for this node here, so it is free to mark the start of a loop's body.
        self.writeline(f"if clock() > budget.next_check: budget.check_loop({frame.buffer or ''})", node)


def _filtered(value: nodes.Node, name: str, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, list(arguments), [], None, None, lineno=value.lineno)
