"""Limits the size and depth of a client's JSON. The decoder keeps the GIL until it has built every value."""

from typing import Any

from chatshim.errors import BadRequest

MAX_VALUES = 4_200_000
"""Enough for 1,024 prompts of 4,096 token ids."""
CONTAINER_WEIGHT = 10
"""An array, an object or a key takes about as long to decode as this many numbers."""

_CHUNK_BYTES = 256 * 1024
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[{:,"))


def check_values(data: bytes) -> None:
    """Refuses JSON with more than MAX_VALUES values. It works in chunks, so other threads get their turns."""
    if len(data) * CONTAINER_WEIGHT <= MAX_VALUES:
        return
    chunks = [slice(start, start + _CHUNK_BYTES) for start in range(0, len(data), _CHUNK_BYTES)]
    # Counting inside strings too is quicker, and settles nearly every case.
    if sum(_values(data[chunk]) for chunk in chunks) <= MAX_VALUES:
        return
    values, in_string, pending = 0, False, b""
    for chunk in chunks:
        text = (pending + data[chunk]).replace(b"\\\\", b"").replace(b'\\"', b"")
        pending = b"\\" * text.endswith(b"\\")
        pieces = text.split(b'"')
        values += _values(b"".join(pieces[in_string::2]))
        in_string ^= len(pieces) % 2 == 0
        if values > MAX_VALUES:
            message = (
                f"The request holds more than {MAX_VALUES:,} JSON values, "
                f"where an array, an object or a key counts as {CONTAINER_WEIGHT}."
            )
            raise BadRequest(message, code="request_too_complex")


def _values(text: bytes) -> int:
    punctuation = text.translate(None, _NOT_PUNCTUATION)
    commas = punctuation.count(b",")
    return commas + CONTAINER_WEIGHT * (len(punctuation) - commas)


def check_nesting(value: Any, limit: int) -> None:
    """Refuses a decoded value that is nested more than `limit` levels deep."""
    level: list[Any] = [[value]]
    for _ in range(limit + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise too_deep(limit)


def too_deep(limit: int) -> BadRequest:
    return BadRequest(f"The request is nested more than {limit} levels deep.", code="request_too_complex")
