"""Keeps the newest recordings, within a count and a size, and answers queries about them."""

import asyncio
from bisect import bisect_left
from operator import attrgetter
from typing import NamedTuple

import msgspec

from chatshim.recording.divergence import compare
from chatshim.recording.recording import CacheReport, Recording

MAX_BYTES = 64 * 1024 * 1024
COMPARED_REQUESTS = 200
"""How many of the requests before one are searched for the closest prompt."""

_order = attrgetter("order")


class Query(NamedTuple):
    """Asks for the list of recordings, or with `id` for one of them."""

    owner: bytes | None
    """The digest of the key whose requests may be shown. None shows everyone's."""
    limit: int | None = None
    id: str | None = None
    started: float | None = None
    """Chooses among requests with the same id. Without it, the newest is shown."""


class History:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._kept: list[Recording] = []
        self._size = 0

    def resize(self, capacity: int) -> None:
        self.capacity = capacity
        self._trim()

    def put(self, recording: Recording) -> None:
        """Adds a recording, in place of any earlier one of the same request."""
        kept, order = self._kept, recording.order
        # Nearly always, the request is the newest.
        place = len(kept) if not kept or kept[-1].order < order else bisect_left(kept, order, key=_order)
        if place < len(kept) and kept[place].order == order:
            self._size -= kept.pop(place).size
        kept.insert(place, recording)
        self._size += recording.size
        self._trim()

    def take(self) -> list[Recording]:
        """Removes and returns all recordings."""
        taken, self._kept, self._size = self._kept, [], 0
        return taken

    async def answer(self, query: Query) -> bytes | None:
        """Returns the answer as JSON, or None if the request that is asked for is not among those shown."""
        shown = [each for each in reversed(self._kept) if query.owner in (None, each.owner)]
        return await asyncio.to_thread(_answer, query, shown)

    def _trim(self) -> None:
        while len(self._kept) > self.capacity or self._size > MAX_BYTES:
            self._size -= self._kept.pop(0).size


def _answer(query: Query, newest_first: list[Recording]) -> bytes | None:
    if query.id is None:
        places = range(len(newest_first))[: query.limit]
        return msgspec.json.encode({"data": [_compared(newest_first, place).summary() for place in places]})
    for place, recording in enumerate(newest_first):
        if recording.id == query.id and query.started in (None, recording.started):
            return msgspec.json.encode(_compared(newest_first, place).details())
    return None


def _compared(newest_first: list[Recording], place: int) -> Recording:
    """Returns a recording with its `cache` set. No other key's prompt is used, since the report quotes it."""
    recording = newest_first[place]
    if recording.cache is None:
        earlier = (
            each
            for each in newest_first[place + 1 : place + 1 + COMPARED_REQUESTS]
            if (each.owner, each.model) == (recording.owner, recording.model)
        )
        main = recording.main
        recording.cache = compare(main.prompt, earlier) if main and main.prompt else CacheReport()
    return recording
