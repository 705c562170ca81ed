"""Chooses which grammar the server gets, and prepares the prompt if the server has a grammar gate.

A server with a reasoning parser has such a gate: it applies no grammar until the reasoning is closed.
"""

from chatshim.errors import BadRequest
from chatshim.parsers import ReasoningState, ReplyFormat
from chatshim.plan import OutputConstraints, Prompt, TextPrompt, TokenPrompt
from chatshim.profile import Profile
from chatshim.request import Change, Request

_OPENED = Change("grammar-gate", "The thoughts were opened, since the server waits for their end.")
_CLOSED = Change("grammar-gate", "The prompt ends the thoughts, since the server applies no grammar before.")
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
    continued: bool,
) -> str | None:
    """Returns the grammar of `constrain_calls`, or None if it would cost the request something."""
    if any(map(request.extra.get, _NOT_BESIDE_GRAMMAR)):
        return None
    family = profile.templating and profile.templating.reply.output_syntax.calls
    if continued and family and family.syntax.bare:  # That grammar recognises a call by the turn's start.
        return None
    if profile.model_info.grammar_gate and thinking == "open":  # The server starts it after the reasoning.
        thinking = "closed"
    return constraints.grammars.get(thinking)


def pass_gate(
    prompt: TextPrompt, thinking: ReasoningState, reply: ReplyFormat, profile: Profile, changes: list[Change]
) -> tuple[Prompt, ReasoningState]:
    """Returns a chat prompt after which the gate opens just where the answer starts, and its state."""
    if thinking == "closed":
        return skip_gate(prompt, profile, changes), thinking
    if thinking == "possible":
        changes.append(_OPENED)
        prompt = prompt.extended(reply.open_reasoning)
    return prompt, "open"


def skip_gate(prompt: Prompt, profile: Profile, changes: list[Change]) -> Prompt:
    """Returns a prompt after which the server applies a grammar from the first token."""
    closer = profile.model_info.grammar_gate
    if closer is None:
        return prompt
    if isinstance(prompt, TextPrompt):
        _, found, after = prompt.pieces[-1].rpartition(closer)
        # The server goes by the prompt's last marker, and an opener is its closer without the slash.
        if found and closer.replace("/", "") not in after:
            return prompt
        changes.append(_CLOSED)
        return prompt.extended(closer)
    if (token := profile.model_info.special_tokens.get(closer)) is None:
        message = f"The server applies no grammar before {closer}. Send the prompt as text."
        raise BadRequest(message, "prompt", "unsupported_value")
    if prompt.ids[-1] == token:
        return prompt
    changes.append(_CLOSED)
    return TokenPrompt([*prompt.ids, token])
