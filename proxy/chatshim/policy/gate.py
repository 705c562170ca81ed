"""A server with a reasoning parser holds every grammar back until the thoughts are closed."""

from chatshim.formats import ReplyFormat, Thinking
from chatshim.profile import Profile
from chatshim.request import Change


def pass_gate(
    pieces: list[str], thinking: Thinking, reply: ReplyFormat | None, profile: Profile, changes: list[Change]
) -> tuple[list[str], Thinking]:
    """A prompt after which the server applies the answer's grammar just where the answer starts."""
    closer = profile.served.grammar_gate
    if thinking == "possible" and reply:
        changes.append(
            Change("grammar-gate", "The thoughts were opened, since the server waits for their end.")
        )
        return [*pieces[:-1], pieces[-1] + reply.open_thoughts], "open"
    if thinking == "closed" and closer and closer not in pieces[-1][-64:]:
        changes.append(
            Change("grammar-gate", f"The prompt ends with {closer}, without which no grammar binds.")
        )
        return [*pieces[:-1], pieces[-1] + closer], "closed"
    return pieces, thinking
