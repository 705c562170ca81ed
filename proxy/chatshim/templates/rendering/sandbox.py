"""Jinja's immutable sandbox as transformers sets it up, with shortcuts for plain data and a budget."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from time import monotonic
from types import BuiltinMethodType
from typing import Any

from jinja2 import Undefined, nodes, pass_context
from jinja2.ext import loopcontrols
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing

from chatshim.templates.rendering.budget import BASE_SIZE, GROWTH, Budget, operator_size
from chatshim.templates.rendering.compiler import DICT_ATTRIBUTES, GenerationTags, MeteredCode
from chatshim.templates.rendering.functions import FUNCTIONS, Namespace, to_json

_SAFE_ATTRIBUTES = {
    dict: frozenset({"get", "items", "keys", "values"}),
    str: frozenset(name for name in dir(str) if not name.startswith(("_", "format"))),
    LoopContext: frozenset({"index0", *(name for name in dir(LoopContext) if not name.startswith("_"))}),
}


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
        # Functions come before the inputs, so that no client variable can replace one.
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


class _Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = MeteredCode
    intercepted_binops = frozenset({"*", "**", "%"})
    clock = monotonic
    namespace = Namespace

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is Namespace:
            obj = obj._values
        elif kind is not dict or attribute in DICT_ATTRIBUTES:
            if attribute in _SAFE_ATTRIBUTES.get(kind, ()):
                return getattr(obj, attribute)
            return super().getattr(obj, attribute)
        return obj[attribute] if attribute in obj else Undefined(None, obj, attribute)

    def lookup_missed(self, obj: Any, key: str) -> Any:
        """`obj[key]`, once compiled code has found that this is not an entry of a plain dict."""
        return Undefined(None, obj, key) if type(obj) is dict else self.getitem(obj, key)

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


SANDBOX = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTags, loopcontrols])
SANDBOX.filters.update(
    {name: _metered(SANDBOX.filters[name], GROWTH[name]) for name in GROWTH.keys() & SANDBOX.filters.keys()},
    tojson=to_json,
    from_json=json.loads,
)
