"""Compiles a chat template and renders it. Whatever goes wrong becomes an error that names the template."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any

import jinja2
from jinja2 import meta, nodes
from msgspec import Struct

from chatshim.errors import BadRequest, ConfigError
from chatshim.templates.rendering.budget import OverBudget
from chatshim.templates.rendering.functions import FUNCTIONS
from chatshim.templates.rendering.sandbox import SANDBOX, RenderContext

EMPTY: Mapping[str, Any] = MappingProxyType({})
TOOL_VARIANT = "tool_use"
OVER_BUDGET = "template_over_budget"
_LONGEST_REASON = 300


class _Compiled(Struct):
    jinja: jinja2.Template
    literals: tuple[str, ...]
    """The texts and string constants in the source."""
    variables: frozenset[str]
    erased: frozenset[str]


class Template:
    """Renders as transformers' `apply_chat_template` does. Safe to share between threads."""

    def __init__(
        self,
        source: str,
        *,
        name: str,
        bos_token: str = "",
        eos_token: str = "",
        variants: Mapping[str, str] = EMPTY,
        special_tokens: Mapping[str, str] = EMPTY,
    ) -> None:
        self.source = source
        self.name = name
        self.bos_token = bos_token
        self.eos_token = eos_token
        self.variants = variants
        self.special_tokens = {**special_tokens, "bos_token": bos_token, "eos_token": eos_token}
        self._default = self._with_tools = _compile(source, name)
        if TOOL_VARIANT in variants:
            self._with_tools = _compile(variants[TOOL_VARIANT], f"{name} ({TOOL_VARIANT})")
        self.literals = self._default.literals + self._with_tools.literals
        self.variables_read = self._default.variables | self._with_tools.variables
        self.erased = self._default.erased | self._with_tools.erased
        """The texts that the template may delete from a message."""

    def render(
        self,
        messages: list[dict[str, Any]],
        *,
        tools: list[dict[str, Any]] | None = None,
        add_generation_prompt: bool = True,
        variables: Mapping[str, Any] = EMPTY,
    ) -> str:
        inputs = {
            "documents": None,
            **self.special_tokens,
            **variables,
            # These come last, so that no client variable can replace them.
            **FUNCTIONS,
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": add_generation_prompt,
        }
        compiled = (self._default if tools is None else self._with_tools).jinja
        context = RenderContext(inputs, compiled.blocks)
        try:
            return context.budget.join(compiled.root_render_func(context))
        except OverBudget as error:
            raise self._failure(str(error), OVER_BUDGET) from None
        except RecursionError:
            raise self._failure("recursed too deeply", "template_error") from None
        except Exception as error:
            reason = str(error)[:_LONGEST_REASON] or type(error).__name__
            raise self._failure(f"could not render this chat: {reason}", "template_error") from error

    def _failure(self, what: str, code: str) -> BadRequest:
        return BadRequest(f"The chat template {self.name} {what}", "messages", code)


@lru_cache(maxsize=32)
def _compile(source: str, name: str) -> _Compiled:
    try:
        tree = SANDBOX.parse(source)
        literals = [node.data for node in tree.find_all(nodes.TemplateData)]
        literals += [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
        erased = frozenset(_erased(tree))
        variables = frozenset(meta.find_undeclared_variables(tree))
        return _Compiled(SANDBOX.from_string(tree), tuple(literals), variables, erased)
    except jinja2.TemplateSyntaxError as error:
        raise ConfigError(f"chat template {name}, line {error.lineno}: {error.message}") from None
    except (SyntaxError, RecursionError) as error:
        # Python's own compiler refuses a stray `break` and very deep nesting.
        raise ConfigError(f"chat template {name} cannot be compiled: {error.args[0]}") from None


def _erased(tree: nodes.Template) -> Iterator[str]:
    """Yields the words that the template replaces by nothing, or splits a text at."""
    calls = [(call.name, call.args) for call in tree.find_all(nodes.Filter)]
    calls += [(getattr(call.node, "attr", ""), call.args) for call in tree.find_all(nodes.Call)]
    for call in calls:
        match call:
            case ("replace", [nodes.Const(value=str(word)), nodes.Const(value=""), *_]) | (
                "split",
                [nodes.Const(value=str(word)), *_],
            ) if len(word.strip()) > 1:
                yield word
