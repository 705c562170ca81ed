"""The functions, filters and tags that transformers gives to templates."""

import json
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

import msgspec
from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import safe_range
from jinja2.utils import Cycler, Joiner, Namespace

from chatshim.templates.rendering.budget import OverBudget

_WIDEST_INDENT = 100


class GenerationTags(Extension):
    """Accepts `{% generation %}`, which marks text for training and changes nothing in a prompt."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    if isinstance(indent, int) and indent > _WIDEST_INDENT:
        raise OverBudget(f"indented JSON by more than {_WIDEST_INDENT} columns")
    dumps = partial(json.dumps, value, ensure_ascii=ensure_ascii, sort_keys=sort_keys)
    if isinstance(indent, int) and indent > 0 and separators is None:
        # `json` indents in pure Python. msgspec gives the same text, but refuses NaN and lone surrogates.
        with suppress(ValueError):
            return msgspec.json.format(dumps(), indent=indent)
    return dumps(indent=indent, separators=separators)


class _Dict:
    """Stands in for `dict`, whose unbound methods would let a template change its inputs."""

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
