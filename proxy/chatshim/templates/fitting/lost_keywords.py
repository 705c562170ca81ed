"""Finds the parts of a tool's schema that a template leaves out of the prompt.

A value is lost if the prompt stays the same when the value is changed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

_UNINFORMATIVE = frozenset(
    {"title", "$schema", "$id", "$anchor", "$comment", "additionalProperties", "strict"}
)
"""With a plain value, these tell a model nothing about what to write."""

IsShown = Callable[[Any], bool]
"""Returns whether the prompt changes when this takes the place of the value under test."""


def lost_keywords(schema: dict[str, Any], is_shown: IsShown) -> dict[str, Any]:
    """Returns the schema cut down to what is lost. A list is kept whole if any of it is lost."""
    lost = {}
    for key, value in _informative(schema).items():
        is_member_shown = partial(_with_member, is_shown, schema, key)
        if isinstance(value, dict) and _informative(value):
            if inner := lost_keywords(value, is_member_shown):
                lost[key] = inner
        elif _is_lost(value, is_member_shown):
            lost[key] = value
    return lost


def _informative(schema: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in schema.items()
        if (key not in _UNINFORMATIVE or isinstance(value, dict))
        and value != []
        and (key, value) != ("default", None)
    }


def _is_lost(value: Any, is_shown: IsShown) -> bool:
    if isinstance(value, dict) and _informative(value):
        return bool(lost_keywords(value, is_shown))
    if isinstance(value, list):
        # A template that prints the last of a list of plain values prints them all.
        tested = [at for at, item in enumerate(value) if isinstance(item, dict) or at == len(value) - 1]
        return any(_is_lost(value[at], partial(_with_item, is_shown, value, at)) for at in tested)
    return not is_shown(_changed(value))


def _with_member(is_shown: IsShown, whole: dict[str, Any], key: str, value: Any) -> bool:
    return is_shown({**whole, key: value})


def _with_item(is_shown: IsShown, whole: list[Any], at: int, value: Any) -> bool:
    return is_shown([*whole[:at], value, *whole[at + 1 :]])


def _changed(value: Any) -> Any:
    """Returns another value of the same kind. A type stays a type, since templates know only those."""
    match value:
        case "string" | "integer" | "number" | "array" | "object" | "null":
            return "boolean"
        case "boolean":
            return "string"
        case bool():
            return not value
        case int() | float():
            return 2 if value == 1 else 1
        case dict():
            return {"type": "object", "properties": {"other": {"type": "string"}}}
    return f"{value}x"
