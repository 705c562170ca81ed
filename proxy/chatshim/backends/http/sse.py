"""Splits a stream of server-sent events, each of which the servers write on one line, or of JSON lines."""

from chatshim.backends.http.errors import malformed_reply


class EventSplitter:
    """Finds the events in a stream, however its bytes are cut on the way."""

    def __init__(self, max_bytes: int, *, is_ndjson: bool = False) -> None:
        self._is_ndjson = is_ndjson
        self._max_bytes = max_bytes
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        """Returns the field, `data` or `error`, and the value of each event that these bytes complete."""
        lines = data.split(b"\n")
        rest = lines.pop()
        if rest or self._partial or len(data) > self._max_bytes:
            if self._partial and lines:
                lines[0] = bytes(self._partial) + lines[0]
                self._partial.clear()
            self._partial += rest
            if max(map(len, [self._partial, *lines])) > self._max_bytes:
                raise malformed_reply("holds an event larger than limits.event_bytes")
        if self._is_ndjson:
            return [(b"data", line) for line in lines if line]
        events = []
        for line in filter(None, lines):
            field, _, value = line.partition(b":")
            if field in (b"data", b"error"):
                events.append((field, value))
        return events
