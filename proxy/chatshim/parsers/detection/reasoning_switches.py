"""Finds the variables with which a template turns reasoning on, off, up or down."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

_TOGGLES = ("enable_thinking", "thinking", "reasoning")
_LEVEL_NAMES = ("reasoning_effort", "reasoning_strength")
SWITCH_VARIABLES = (*_TOGGLES, *_LEVEL_NAMES)
"""The variables that turn reasoning on or off, or set its level, in one template or another."""
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_USUAL_EFFORTS = ("low", "medium", "high")
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 4096}


def find_switches(
    source: str, variables: Collection[str], prompt: Callable[[Mapping[str, Any]], str]
) -> dict[str, dict[str, Any]]:
    """Returns the variables to set for each `reasoning_effort`. `prompt` renders a chat with given ones."""

    def matters(name: str, one: object, other: object) -> bool:
        return name in variables and prompt({name: one}) != prompt({name: other})

    toggles = [name for name in _TOGGLES if matters(name, True, False)]
    switches: dict[str, dict[str, Any]] = {
        effort: dict.fromkeys(toggles, effort != "none") for effort in _EFFORTS
    }
    for name in filter(variables.__contains__, _LEVEL_NAMES):
        known = [e for e in _EFFORTS if e in _USUAL_EFFORTS or re.search(f"[\"']{e}[\"']", source)]
        for effort, values in switches.items():
            values[name] = _nearest(effort, known)
    if matters("thinking_budget", 0, 512):
        for effort, budget in _BUDGETS.items():
            switches[effort]["thinking_budget"] = budget
    return switches


def _nearest(effort: str, known: list[str]) -> str:
    """Returns the nearest known level, or the higher of two. A model behaves unpredictably on any other."""
    return min(reversed(known), key=lambda other: abs(_EFFORTS.index(other) - _EFFORTS.index(effort)))
