"""Jinja's immutable sandbox as transformers sets it up, with shortcuts for plain data and a budget."""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cached_property, lru_cache
from time import monotonic
from types import BuiltinMethodType
from typing import Any, NoReturn

from jinja2 import TemplateError, Undefined, nodes, pass_context
from jinja2.compiler import CodeGenerator, Frame
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.utils import Cycler, Joiner, missing

from chatshim.templates.budget import BASE_SIZE, GROWTH, Budget, OverBudget, operator_size

_WIDEST_INDENT = 100
_DICT_ATTRIBUTES = frozenset(dir(dict))
_DICT_READERS = frozenset({"get", "items", "keys", "values"})
_MUTATORS = frozenset({"append", "extend", "insert", "pop", "remove", "setdefault", "update"})
_SAFE_ATTRIBUTES = {
    dict: _DICT_READERS,
    str: frozenset(name for name in dir(str) if not name.startswith(("_", "format"))),
    LoopContext: frozenset({"index0", *(name for name in dir(LoopContext) if not name.startswith("_"))}),
}


class Namespace:
    """Jinja's namespace with its values in one plain dict, which the sandbox reads directly."""

    __slots__ = ("_values",)

    def __init__(self, /, *args: Any, **values: Any) -> None:
        self._values = dict(*args, **values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self._values!r}>"


class Render(Context):
    """The state of one render. Compiled templates know it as `context`."""

    def __init__(self, inputs: dict[str, Any], blocks: dict[str, list[Any]]) -> None:
        self.environment = SANDBOX
        self.parent = inputs
        self.vars = {}
        self.exported_vars = set()
        self.eval_ctx = nodes.EvalContext(SANDBOX)
        self.name = None
        self.blocks = blocks
        self.budget = Budget(inputs)

    def resolve_or_missing(self, key: str) -> Any:
        return self.vars[key] if key in self.vars else FUNCTIONS.get(key) or self.parent.get(key, missing)

    def collect(self, pieces: Iterable[str]) -> str:
        kept, size = [], 0
        for piece in pieces:
            kept.append(piece)
            size += len(piece)
            if size > BASE_SIZE:
                self.budget.check_size(size)
        return "".join(kept)

    def checkpoint(self, output: Iterable[str] = ()) -> None:
        self.budget.check_size(sum(map(len, output)))
        self.budget.check_time()

    def mutator(self, owner: Any, name: str) -> Any:
        """A method that changes a list or dict, provided that the template made that itself."""
        if type(owner) in (list, dict) and id(owner) not in self._given and hasattr(owner, name):
            return getattr(self.budget.checked(owner), name)
        return SANDBOX.getattr(owner, name)

    @cached_property
    def _given(self) -> set[int]:
        return set(map(id, _containers(self.parent)))


def _containers(value: Any) -> Iterator[Any]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), dict | list | tuple):
            yield value
            pending.extend(value.values() if isinstance(value, dict) else value)


class _MeteredCode(CodeGenerator):
    """Compiles budget checks into loops, assignments and captured output."""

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

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        if isinstance(node.node, nodes.InternalName):
            self.write(f"{node.node.name}(")
            for argument in node.args:
                self.visit(argument, frame)
                self.write(", ")
            self.write(")")
        else:
            super().visit_Call(node, frame, forward_caller=forward_caller)


def _runtime_call(function: str, *arguments: nodes.Expr) -> nodes.Call:
    name = object.__new__(nodes.InternalName)
    nodes.Node.__init__(name, function)
    return nodes.Call(name, list(arguments), [], None, None, lineno=arguments[0].lineno)


class _GenerationTags(Extension):
    """`{% generation %}` marks text for training and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = _MeteredCode
    intercepted_binops = frozenset({"*", "**", "%"})
    clock = monotonic
    namespace = Namespace

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is Namespace:
            obj = obj._values
        elif kind is not dict or attribute in _DICT_ATTRIBUTES:
            if attribute in _SAFE_ATTRIBUTES.get(kind, ()):
                return getattr(obj, attribute)
            return super().getattr(obj, attribute)
        return obj[attribute] if attribute in obj else Undefined(None, obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and type(argument) is str:
            if argument in obj:
                return obj[argument]
            if argument not in _DICT_ATTRIBUTES:
                return Undefined(None, obj, argument)
        return super().getitem(obj, argument)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        kind = type(function)
        if kind is BuiltinMethodType:
            if growth := GROWTH.get(function.__name__):
                context.budget.check_size(growth(function.__self__, *args, *kwargs.values()))
            return function(*args, **kwargs)
        if function is Namespace:
            return Namespace(*args, **kwargs)
        budget = context.budget
        if monotonic() > budget.next_check:
            budget.check_time()
        for argument in (*args, *kwargs.values()):
            budget.checked(argument)
        if kind is Macro:
            return function(context.eval_ctx, *args, **kwargs)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        context.budget.check_size(operator_size(operator, left, right))
        return self.binop_table[operator](left, right)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if (wrapped := super().wrap_str_format(value)) is None:
            return None
        return _metered(lambda _, *args, **kwargs: wrapped(*args, **kwargs), GROWTH["format"], value.__self__)


def _metered(function: Callable[..., Any], growth: Callable[..., int], *bound: Any) -> Callable[..., Any]:
    @pass_context
    def metered(context: Render, /, *args: Any, **kwargs: Any) -> Any:
        context.budget.check_size(growth(*bound, *args, *kwargs.values()))
        return context.call(function, *bound, *args, **kwargs)

    return metered


@lru_cache(maxsize=64)
def _encoder(ensure_ascii: bool, indent: Any, separators: Any, sort_keys: bool) -> json.JSONEncoder:
    if isinstance(indent, int) and indent > _WIDEST_INDENT:
        raise OverBudget(f"indented JSON by more than {_WIDEST_INDENT} columns")
    return json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    return _encoder(ensure_ascii, indent, separators and tuple(separators), sort_keys).encode(value)


class _Dict:
    """`dict` without the attributes of a type."""

    fromkeys = dict.fromkeys

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


FUNCTIONS: dict[str, Any] = {
    "cycler": Cycler,
    "dict": _Dict(),
    "joiner": Joiner,
    "namespace": Namespace,
    "raise_exception": _raise_exception,
    "range": safe_range,
    "strftime_now": lambda format: datetime.now().strftime(format),
}

SANDBOX = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTags, loopcontrols])
SANDBOX.filters.update(
    {name: _metered(SANDBOX.filters[name], GROWTH[name]) for name in GROWTH.keys() & SANDBOX.filters.keys()},
    tojson=_to_json,
    from_json=json.loads,
)
