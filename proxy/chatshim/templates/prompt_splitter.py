"""Splits a prompt into turns, at the texts that the template was seen to write between them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from chatshim import samples
from chatshim.request import Message, Role

_PATTERNS = ("u", "su", "uau", "suau", "ua", "uu", "uaau", "uasu", "usu", "usau", "au", "sau")
_SAMPLE_TEXT = re.compile(r"zqtext\d+qz")


class PromptSplitter:
    """Learns a template's separators from sample chats."""

    def __init__(self, render: Callable[[list[Message]], str | None]) -> None:
        """`render` leaves a final assistant turn open, and returns None for a chat that needs fitting."""
        heads: dict[str, Role] = {}
        # By the role of the turn before: each text that can follow it, and the role that the text opens.
        self._gaps: dict[Role, dict[str, Role]] = defaultdict(dict)
        tails: set[str] = set()
        for messages in map(samples.chat, _PATTERNS):
            prompt = render(messages) or ""
            if _SAMPLE_TEXT.findall(prompt) != [message.content for message in messages]:
                continue
            head, *gaps, tail = _SAMPLE_TEXT.split(prompt)
            heads.setdefault(head, messages[0].role)
            for before, gap, after in zip(messages, gaps, messages[1:], strict=False):
                if gap.strip():
                    self._gaps[before.role].setdefault(gap, after.role)
            if messages[-1].role == "user":
                tails.add(tail)

        self._heads = sorted(heads.items(), key=lambda head: -len(head[0]))
        self._tails = sorted(tails, key=len, reverse=True)
        self._next_gap = {
            role: re.compile("|".join(map(re.escape, sorted(gaps, key=len, reverse=True))))
            for role, gaps in self._gaps.items()
        }

    def candidates(self, prompt: str) -> Iterator[list[Message]]:
        """Yields a few chats that may have given this prompt, likeliest first, for the caller to check."""
        for head, role in self._heads:
            if not prompt.startswith(head):
                continue
            for tail in self._tails:
                if prompt.endswith(tail):
                    messages = self._split(prompt, len(head), len(prompt) - len(tail), role)
                    if messages[-1].role == "user":
                        yield messages
            messages = self._split(prompt, len(head), len(prompt), role)
            if messages[-1].role == "assistant" and len(messages) > 1:
                yield messages

    def _split(self, prompt: str, at: int, end: int, role: Role) -> list[Message]:
        messages = []
        while role in self._next_gap and (gap := self._next_gap[role].search(prompt, at, end)):
            messages.append(Message(role, prompt[at : gap.start()]))
            at, role = gap.end(), self._gaps[role][gap[0]]
        return [*messages, Message(role, prompt[at:end])]
