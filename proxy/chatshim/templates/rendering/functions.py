"""The functions and filters that transformers gives to templates."""

import json
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import msgspec
from jinja2 import TemplateError
from jinja2.sandbox import safe_range
from jinja2.utils import Cycler, Joiner

from chatshim.templates.rendering.budget import OverBudget

_WIDEST_INDENT = 100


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


@lru_cache(maxsize=64)
def _encoder(ensure_ascii: bool, indent: Any, separators: Any, sort_keys: bool) -> json.JSONEncoder:
    return json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    if isinstance(indent, int) and indent > _WIDEST_INDENT:
        raise OverBudget(f"indented JSON by more than {_WIDEST_INDENT} columns")
    if isinstance(indent, int) and indent > 0 and separators is None:
        # `json` indents in pure Python. msgspec gives the same text, but refuses NaN and lone surrogates.
        with suppress(ValueError):
            return msgspec.json.format(
                _encoder(ensure_ascii, None, None, sort_keys).encode(value), indent=indent
            )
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
