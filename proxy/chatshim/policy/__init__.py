"""Turns a `Request` and a model's `Profile` into `Plan`s, without any I/O.

`planner` and `chat` apply the rules in order. Each rule has a module, and `rules` lists all their names.
"""

from chatshim.policy.attempts import continuation_plan, nth_choice, retry
from chatshim.policy.planner import plan

__all__ = ["continuation_plan", "nth_choice", "plan", "retry"]
