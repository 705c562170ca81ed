"""One reply of a fake model: its limits, and what has been written so far."""

import codecs
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tests.servers.loopback import Recorded
from tests.servers.vocabulary import Vocabulary


@dataclass
class Token:
    id: int
    logprob: float = -0.25
    top: Sequence["Token"] = ()
    """The likeliest tokens at this place, best first."""
    text: str = ""
    """What the server lets out with this token."""


@dataclass
class Generation:
    request: Recorded = field(repr=False)
    vocabulary: Vocabulary = field(repr=False)
    prompt_ids: list[int]
    max_tokens: int
    stop: Sequence[str] = ()
    stop_ids: Collection[int] = ()
    hidden: Collection[int] = ()
    """Tokens that leave no text."""
    alternatives: int = 0
    forced: Sequence | None = None
    """Steps that the request itself dictates. A probe is known by them, and uses up no script."""
    index: int = 0

    tokens: list[Token] = field(default_factory=list)
    fields: dict = field(default_factory=dict)
    finish: str | None = None
    """length, eos or stop. It stays None if the client left or a fault was played."""
    stopped_by: str | int | None = None
    open: bool = False
    held: str = ""

    def __post_init__(self):
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def prompt(self):
        return self.vocabulary.decode(self.prompt_ids)

    @property
    def text(self):
        return "".join(token.text for token in self.tokens)

    def append(self, token):
        self.tokens.append(token)
        piece = b"" if token.id in self.hidden else self.vocabulary.bytes(token.id)
        if token.id in self.stop_ids:
            self.finish, self.stopped_by = "stop", token.id
        elif token.id == self.vocabulary.eos:
            self.finish = "eos"
        elif len(self.tokens) >= self.max_tokens:
            self.finish = "length"
        token.text = self.release(self.decoder.decode(piece))

    def release(self, text):
        """End at a stop string, and hold back text that could begin one."""
        text = self.held + text
        if found := [(text.index(stop), stop) for stop in self.stop if stop in text]:
            place, self.stopped_by = min(found)
            self.finish = "stop"
            return text[:place]
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self.stop))
        place = len(text) if self.finish else next(starts, len(text))
        self.held = text[place:]
        return text[:place]
