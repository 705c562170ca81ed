"""Finds the token count in a relayed reply of embeddings or scores, without parsing the vectors."""

import re

from chatshim.events import Usage

_USAGE = re.compile(rb'"usage" ?: ?\{[^{}]{0,200}?"(?:prompt|total)_tokens" ?: ?(\d{1,12})\D')
_OVERLAP = 256
"""How much of one part is searched again with the next, since a part may end inside the count."""


class UsageScanner:
    def __init__(self) -> None:
        self.usage: Usage | None = None
        self._held = b""

    def feed(self, part: bytes) -> None:
        data = self._held + part
        if found := _USAGE.search(data):
            self.usage = Usage(prompt=int(found[1]))
        self._held = data[-_OVERLAP:]
