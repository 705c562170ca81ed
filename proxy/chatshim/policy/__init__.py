"""From a Request and a model's Profile to Plans. Pure: one file per rule, each recording its change."""

from chatshim.policy.attempts import carry_on, nth_choice, retry
from chatshim.policy.planning import plan

__all__ = ["carry_on", "nth_choice", "plan", "retry"]
