"""Builds the fill-in-the-middle prompt for a completion that has a `suffix`."""

import re

from chatshim.errors import BadRequest
from chatshim.policy import special_tokens
from chatshim.profile import Profile
from chatshim.request import Change, Message


def fill_in(
    prefix: str | list[int], suffix: str, profile: Profile, changes: list[Change]
) -> tuple[list[str], tuple[str, ...]]:
    """Returns the prompt's pieces, and the markers that end the middle."""
    if profile.infill is None:
        message = (
            "'suffix' needs a model with fill-in-the-middle tokens, or `fim_format` in chatshim's config."
        )
        raise BadRequest(message, "suffix", "unsupported_parameter")
    if not isinstance(prefix, str):
        raise BadRequest("'suffix' needs a prompt of text, not token ids.", "suffix", "unsupported_parameter")
    content = special_tokens.UserContent([Message("user", prefix), Message("user", suffix)])
    content = special_tokens.escape_special_tokens(content, profile)
    texts = {"{prefix}": content.messages[0].content, "{suffix}": content.messages[1].content}
    prompt = re.sub(r"\{prefix\}|\{suffix\}", lambda slot: texts[slot[0]], profile.infill.format)
    changes.append(Change("fill-in-the-middle", f"The prompt has the form {profile.infill.format}"))
    pieces = special_tokens.pieces(prompt, profile, changes, "prompt", has_separators=content.has_separators)
    return pieces, profile.infill.stops
