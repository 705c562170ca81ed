"""A server with a reasoning parser holds every grammar back until the thoughts are closed."""

from chatshim.errors import BadRequest
from chatshim.parsers import ReasoningState, ReplyFormat
from chatshim.plan import Prompt, TextPrompt, TokenPrompt
from chatshim.profile import Profile
from chatshim.request import Change

_OPENED = Change("grammar-gate", "The thoughts were opened, since the server waits for their end.")
_CLOSED = Change("grammar-gate", "The prompt ends the thoughts, since the server applies no grammar before.")


def pass_gate(
    prompt: TextPrompt, thinking: ReasoningState, reply: ReplyFormat, profile: Profile, changes: list[Change]
) -> tuple[Prompt, ReasoningState]:
    """A chat's prompt, after which the server applies the answer's grammar just where the answer starts."""
    if thinking == "closed":
        return skip_gate(prompt, profile, changes), thinking
    if thinking == "possible":
        changes.append(_OPENED)
        prompt = prompt.extended(reply.open_reasoning)
    return prompt, "open"


def skip_gate(prompt: Prompt, profile: Profile, changes: list[Change]) -> Prompt:
    """A prompt after which the server applies a grammar from the first token."""
    closer = profile.model_info.grammar_gate
    if closer is None:
        return prompt
    if isinstance(prompt, TextPrompt):
        _, found, after = prompt.pieces[-1].rpartition(closer)
        # The server goes by the prompt's last marker, and an opener is its closer less the slash.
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
