"""What is kept of one request, and the JSON in which `/chatshim/requests` shows it."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from chatshim.events import Usage


class Generation(Struct):
    """One request to a model server. Further choices, retries and continuations each take one."""

    choice: int
    prompt: str
    """Empty if the client sent token ids. For a chat that the server renders, the tools and turns it got."""
    is_rendered: bool = True
    """False if the server renders the chat, so that `prompt` is not what the model saw."""
    output: str = ""

    @property
    def cached_text(self) -> str:
        """The text that a later prompt has to start with, to use all that this left in the server's cache."""
        return self.prompt + self.output if self.is_rendered else self.prompt


class CacheReport(Struct):
    """How a prompt compares with the closest earlier prompt and its output."""

    diverged_at: int | None = None
    """The first character that differs. None if the one text only extends the other, or there is no other."""
    closest: str | None = None
    """The id of the earlier request."""
    expected: str | None = None
    """How the earlier text went on from `diverged_at`."""


class Recording(Struct, kw_only=True):
    """A request as it stood at one moment. A later recording with the same `order` replaces it."""

    id: str
    started: float
    """Unix time."""
    owner: bytes | None
    """A digest of the request's key, or None where no keys are set."""
    key_name: str | None
    path: str
    model: str | None
    status: int | None
    """None while the request is running."""
    error: str | None
    ms: int
    first_token_ms: int | None
    usage: Usage | None
    request: bytes
    preview: str
    generations: list[Generation]
    reply: dict[str, Any] | None
    changes: list[dict[str, str]]
    truncated: list[str]
    """The fields that were too long to be kept whole."""
    size: int
    """About how many bytes of memory it takes."""
    cache: CacheReport | None = None
    """Worked out when it is first asked for."""

    @property
    def order(self) -> tuple[float, str]:
        """Sorts by age, and tells apart the requests to which a client gave the same id."""
        return self.started, self.id

    @property
    def main(self) -> Generation | None:
        """The first generation that had any output, since one before it may have failed on another server."""
        return min(self.generations, key=lambda generation: not generation.output, default=None)

    def summary(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "started": self.started,
            "key_name": self.key_name,
            "path": self.path,
            "model": self.model,
            "preview": self.preview,
            "status": self.status,
            "error": self.error,
            "ms": self.ms,
            "first_token_ms": self.first_token_ms,
            "usage": self.usage,
            "cache": self.cache,
        }

    def details(self) -> dict[str, Any]:
        main = self.main
        return self.summary() | {
            "request": _json_or_text(self.request),
            "prompt": main.prompt or None if main and main.is_rendered else None,
            "server_chat": main.prompt if main and not main.is_rendered else None,
            "output": "".join(generation.output for generation in self.generations),
            "attempts": self.generations,
            "reply": self.reply,
            "changes": self.changes,
            "truncated": self.truncated,
        }


def _json_or_text(body: bytes) -> msgspec.Raw | str:
    """Returns a JSON object so that it is encoded byte for byte, and any other body as a string."""
    text = body.decode(errors="replace")
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text.encode(), type=msgspec.Raw)
    return text
