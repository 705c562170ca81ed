"""Decides whether the grammar of `constrain_calls` is sent. Without it, finished calls are checked."""

from chatshim.parsers import ReasoningState
from chatshim.plan import OutputConstraints
from chatshim.profile import Profile
from chatshim.request import Request

_NOT_BESIDE_GRAMMAR = (
    "ignore_eos",
    "min_tokens",
    "allowed_token_ids",
    "bad_words",
    "use_beam_search",
    "grammar_lazy",
)
"""Fields that a server refuses beside a grammar, or with which a grammar can be left no token to allow."""


def call_grammar(
    constraints: OutputConstraints,
    thinking: ReasoningState,
    request: Request,
    profile: Profile,
    *,
    continued: bool,
) -> str | None:
    """Returns the grammar for free text and valid calls, or None if it would cost the request something."""
    if any(map(request.extra.get, _NOT_BESIDE_GRAMMAR)):
        return None
    family = profile.templating and profile.templating.reply.output_syntax.calls
    if continued and family and family.syntax.bare:  # That grammar tells calls by the start of the turn.
        return None
    if profile.model_info.grammar_gate and thinking == "open":  # The server starts it after the reasoning.
        thinking = "closed"
    return constraints.grammars.get(thinking)
