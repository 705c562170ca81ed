"""Merges template variables, and expands two special kinds: today's date and `preserve_reasoning`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

DATE_FORMATS = {"date_string": "%d %b %Y", "datetime": "%b %d %Y"}
"""The variables that llama.cpp sets to today's date."""


@dataclass(frozen=True)
class Today:
    """A variable whose value is the date at the time of rendering."""

    format: str

    def __str__(self) -> str:
        return date.today().strftime(self.format)


def preserving_reasoning(preserve: bool) -> dict[str, bool]:
    """Returns the variables with which templates keep or drop the reasoning of earlier turns."""
    drop = dict.fromkeys(("clear_thinking", "drop_thinking", "truncate_history_thinking"), not preserve)
    return {"preserve_thinking": preserve, **drop}


def merge_variables(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merges the layers, of which later ones win. `preserve_reasoning` is expanded as llama.cpp does."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if isinstance(preserve := layer.get("preserve_reasoning"), bool):
            merged |= preserving_reasoning(preserve)
        for name, value in layer.items():
            merged[name] = str(value) if isinstance(value, Today) else value
    return merged
