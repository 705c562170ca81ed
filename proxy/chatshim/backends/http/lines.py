"""A streamed reply, line by line."""

from chatshim.backends.http.errors import malformed_reply


class Lines:
    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that this part ends. A last line without its end is a cut event, and is never given."""
        lines = data.split(b"\n")
        rest = lines.pop()
        if rest or self._partial or len(data) > self._longest:
            if self._partial and lines:
                lines[0] = bytes(self._partial) + lines[0]
                self._partial.clear()
            self._partial += rest
            if max(map(len, [self._partial, *lines])) > self._longest:
                raise malformed_reply("holds an event larger than limits.event_bytes")
        return lines
