"""From a Request and a model's Profile to Plans. Pure: one file per rule, each recording its change."""

from chatshim.policy.attempts import continuation_plan, nth_choice, retry
from chatshim.policy.planner import plan

__all__ = ["continuation_plan", "nth_choice", "plan", "retry"]
