"""Jinja's immutable sandbox, set up as transformers does it, with a budget for each render."""

import json
from collections.abc import Callable
from functools import cached_property
from time import monotonic
from types import BuiltinMethodType
from typing import Any

from jinja2 import Undefined, pass_context
from jinja2.ext import loopcontrols
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from chatshim.json_values import walk_json
from chatshim.templates.rendering.budget import BASE_SIZE, SIZE_ESTIMATES, RenderBudget, operator_size
from chatshim.templates.rendering.compiler import (
    CHECK_SIZE_FILTER,
    MUTATOR_FILTER,
    MUTATORS,
    BudgetedCodeGenerator,
)
from chatshim.templates.rendering.functions import GenerationTags, to_json

_DICT_ATTRIBUTES = frozenset(dir(dict))
_SAFE_ATTRIBUTES = {
    dict: frozenset({"get", "items", "keys", "values"}),
    str: frozenset(name for name in dir(str) if not name.startswith(("_", "format"))),
    LoopContext: frozenset({"index0", *(name for name in dir(LoopContext) if not name.startswith("_"))}),
}


class RenderContext(Context):
    """The state of one render. Compiled templates know it as `context`."""

    def __init__(self, inputs: dict[str, Any], blocks: dict[str, Any]) -> None:
        super().__init__(SANDBOX, inputs, None, blocks)
        self.budget = RenderBudget(inputs)

    @cached_property
    def input_ids(self) -> set[int]:
        return set(map(id, walk_json(self.parent)))


class _Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = BudgetedCodeGenerator
    intercepted_binops = frozenset({"*", "**", "%"})
    clock = monotonic

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Skips the sandbox's checks where they always pass, which nearly halves the time of a render."""
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else Undefined(None, obj, attribute)
        if attribute in _SAFE_ATTRIBUTES.get(kind, ()) or (kind is Namespace and "__" not in attribute):
            try:
                return getattr(obj, attribute)
            except AttributeError:
                return Undefined(None, obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # For these Jinja would derive a new context, which has no budget.
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        budget = context.budget
        if type(function) is BuiltinMethodType:
            if estimate := SIZE_ESTIMATES.get(function.__name__):
                budget.check_size(estimate(function.__self__, *args, *kwargs.values()))
            return function(*args, **kwargs)
        if monotonic() > budget.next_check:
            budget.check_time()
        for argument in (*args, *kwargs.values()):
            _check_size(context, argument)
        if type(function) is Macro or function is Namespace:
            return function(*args, **kwargs)  # Jinja's checks would cost more than most such calls.
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        context.budget.check_size(operator_size(operator, left, right))
        return self.binop_table[operator](left, right)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if (wrapped := super().wrap_str_format(value)) is None:
            return None
        return _budgeted(lambda _, *args, **kwargs: wrapped(*args, **kwargs), "format", value.__self__)


def _budgeted(function: Callable[..., Any], name: str, *bound: Any) -> Callable[..., Any]:
    """Wraps a function so that the size of its result is estimated and checked before it runs."""

    @pass_context
    def budgeted(context: RenderContext, /, *args: Any, **kwargs: Any) -> Any:
        context.budget.check_size(SIZE_ESTIMATES[name](*bound, *args, *kwargs.values()))
        return context.call(function, *bound, *args, **kwargs)

    return budgeted


@pass_context
def _check_size(context: RenderContext, value: Any) -> Any:
    if type(value) in (str, list, tuple) and len(value) > BASE_SIZE:
        context.budget.check_size(len(value))
    return value


@pass_context
def _mutator(context: RenderContext, owner: Any, name: str) -> Any:
    """Returns a method that changes a list or dict, provided that the template made that value itself."""
    is_own = type(owner) in (list, dict) and id(owner) not in context.input_ids
    if is_own and name in MUTATORS and hasattr(owner, name):
        return getattr(_check_size(context, owner), name)
    return SANDBOX.getattr(owner, name)


SANDBOX = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTags, loopcontrols])
SANDBOX.filters |= {
    **{name: _budgeted(SANDBOX.filters[name], name) for name in SIZE_ESTIMATES if name in SANDBOX.filters},
    CHECK_SIZE_FILTER: _check_size,
    MUTATOR_FILTER: _mutator,
    "tojson": to_json,
    "from_json": json.loads,
}
