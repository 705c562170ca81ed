"""Follows one request through the pipeline, and puts recordings of it into the worker's history."""

import sys
import time
from collections import defaultdict
from collections.abc import Awaitable
from contextlib import aclosing
from typing import Any, TypeVar

from chatshim.api.codec import to_json
from chatshim.backends.generation import Batches
from chatshim.events import CallArguments, CallStart, Event, Finish, Reasoning, Reply, Text
from chatshim.pipeline import Send
from chatshim.plan import Plan, ServerChat, TextPrompt
from chatshim.recording.history import History
from chatshim.recording.recording import Generation, Recording
from chatshim.request import Request
from chatshim.server.keys import ClientKey
from chatshim.server.monitoring.record import RequestRecord

MAX_CHARACTERS = 2_000_000
"""How much is kept of each of these: the body, the prompts, the outputs, the reply and the changes."""
MAX_ITEMS = 256
"""How many generations, choices, calls of a choice, and changes are kept."""
PREVIEW_CHARACTERS = 120
SHORTEST_HIDDEN_KEY = 8
"""A shorter key, such as the `EMPTY` that clients send to open servers, cannot be told from a word."""
HIDDEN_KEY = "[API key]"

_KEY_MARGIN = 4096
"""A text is searched this far past the place where it is cut, so that no start of a key is left there."""
_BASE_BYTES = 1500
_BYTES_PER_TEXT = 100
"""These two stand for the objects that hold a recording's texts."""
_OUTPUT = (Text, Reasoning, CallArguments)
_REPLY = (*_OUTPUT, CallStart, Finish)

T = TypeVar("T")


class Capture:
    """Records a request when its first prompt is sent, and again when it has ended."""

    def __init__(self, history: History, record: RequestRecord, key: ClientKey, body: bytes) -> None:
        self._history = history
        self._record = record
        self._started = time.time()
        self._owner = key.digest()
        self._secrets = [secret for secret in key.secrets() if len(secret) >= SHORTEST_HIDDEN_KEY]
        self._used: dict[str, int] = {}
        self._truncated: set[str] = set()
        self._size = _BASE_BYTES
        self._preview = ""
        self._generations: list[Generation] = []
        self._outputs: list[list[str]] = []
        self._replies: dict[int, Reply] = defaultdict(Reply)
        # Latin-1 maps each byte to one character and back, so the body need not be valid text.
        text = body[: MAX_CHARACTERS + _KEY_MARGIN].decode("latin-1")
        self._body = self._keep("request", text).encode("latin-1")

    def begin(self, plan: Plan, choice: int) -> list[str]:
        """Notes that a plan is being sent, and returns the list to which its output is to be added."""
        if len(self._generations) == MAX_ITEMS:
            self._truncated.add("attempts")
            return []
        prompt = self._keep("prompt", _prompt_text(plan))
        self._generations.append(Generation(choice, prompt, not isinstance(plan.prompt, ServerChat)))
        self._outputs.append([])
        if len(self._generations) == 1:
            self._preview = self._without_keys(_last_input(plan.request), PREVIEW_CHARACTERS)
            self._put(None, None, [])
        return self._outputs[-1]

    def start_over(self) -> None:
        """Forgets what a model was sent and wrote, since its fallback answers in its place."""
        self._generations, self._outputs = [], []
        self._replies.clear()
        self._used.pop("prompt", None)

    async def watch_generation(self, plan: Plan, choice: int, batches: Batches) -> Batches:
        """Yields a server's batches, and keeps their text as it was before any parsing."""
        output = self.begin(plan, choice)
        async with aclosing(batches):
            async for batch in batches:
                for chunk in batch:
                    output += [event.text for event, _ in chunk.events if isinstance(event, _OUTPUT)]
                yield batch

    def watch_reply(self, send: Send, choice: int, events: list[Event]) -> Awaitable[None]:
        """Passes events on to the client, and keeps those that make up the reply's message."""
        if events:
            self._replies[choice].add([event for event in events if isinstance(event, _REPLY)])
        return send(choice, events)

    def add_unparsed(self, choice: int, text: str) -> None:
        """Keeps text that reaches the client as the model wrote it. Each choice must have had one `begin`."""
        if choice in range(len(self._outputs)):
            self._outputs[choice].append(text)
            self._replies[choice].add([Text(text)])

    def finish(self, status: int) -> None:
        for generation, output in zip(self._generations, self._outputs, strict=True):
            generation.output = self._keep("output", "".join(output))
        choices = [self._choice(index) for index in self._first("reply", sorted(self._replies))]
        reply: dict[str, Any] = {"choices": choices}
        if error := self._record.error:
            reply["error"] = {"code": error.code, "message": self._keep("error", error.message)}
        distinct = self._first("changes", [*dict.fromkeys(self._record.changes)])
        changes = [{"rule": each.rule, "detail": self._keep("changes", each.detail)} for each in distinct]
        self._put(status, reply, changes)

    def _choice(self, index: int) -> dict[str, Any]:
        reply = self._replies[index]
        message = {
            "reasoning": self._keep("reply", reply.reasoning),
            "content": self._keep("reply", reply.text),
            "tool_calls": [
                {"name": self._keep("reply", call.name), "arguments": self._keep("reply", call.arguments)}
                for call in self._first("reply", reply.calls)
            ],
        }
        return {"index": index, "message": message, "finish_reason": reply.reason}

    def _put(self, status: int | None, reply: dict[str, Any] | None, changes: list[dict[str, str]]) -> None:
        record = self._record
        recording = Recording(
            id=record.id,
            started=self._started,
            owner=self._owner,
            key_name=record.key_name,
            path=record.path,
            model=record.model.public_name if record.model else None,
            status=status,
            error=record.error.code or "error" if record.error else None,
            ms=round((time.monotonic() - record.started) * 1000),
            first_token_ms=round((record.first_token - record.started) * 1000)
            if record.first_token
            else None,
            usage=record.usage,
            request=self._body,
            preview=self._preview,
            generations=self._generations,
            reply=reply,
            changes=changes,
            truncated=sorted(self._truncated),
            size=self._size,
        )
        self._history.put(recording)

    def _keep(self, field: str, text: str) -> str:
        """Returns as much of a text as its field has room for, without keys, and counts its memory."""
        if not text:
            return text
        used = self._used.get(field, 0)
        if used + len(text) > MAX_CHARACTERS:
            self._truncated.add(field)
        text = self._without_keys(text, MAX_CHARACTERS - used)
        self._used[field] = used + len(text)
        self._size += sys.getsizeof(text) + _BYTES_PER_TEXT
        return text

    def _without_keys(self, text: str, length: int) -> str:
        """Returns the start of a text, with every key in it replaced."""
        for secret in self._secrets:
            text = text[: length + _KEY_MARGIN].replace(secret, HIDDEN_KEY)
        return text[:length]

    def _first(self, field: str, items: list[T]) -> list[T]:
        if len(items) > MAX_ITEMS:
            self._truncated.add(field)
        return items[:MAX_ITEMS]


def _prompt_text(plan: Plan) -> str:
    """Returns the prompt. For a chat that the server renders, it lists the tools and turns instead."""
    if not isinstance(chat := plan.prompt, ServerChat):
        return chat.text if isinstance(chat, TextPrompt) else ""
    lines = [f"[tool] {to_json(tool.function).decode()}" for tool in chat.tools]
    for message in chat.messages:
        lines.append(f"[{message.role}] {message.content}")
        lines += [f"[call] {call.name} {call.arguments}" for call in message.tool_calls]
    return "\n".join(lines) + "\n"


def _last_input(request: Request) -> str:
    """Returns the text of the last message, or the prompt."""
    last = request.messages[-1].content if request.messages else request.prompts[0]
    return last if isinstance(last, str) else ""
