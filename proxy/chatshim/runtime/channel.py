"""The connection between the supervisor and one worker, and its messages. Closing it stops the worker."""

import asyncio
import pickle
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from msgspec import msgpack

from chatshim.recording.history import Query
from chatshim.recording.recording import Recording


class Notice(Enum):
    """A message without data. The other messages are the tuples below, and a `Config` to reload."""

    REPROBE = auto()
    """The worker is to probe its servers again."""
    DRAINING = auto()
    """The worker accepts no more connections, and will exit once its requests have finished."""
    COUNTS_WANTED = auto()
    """The other side is to send its `Counts`. A worker first sends what it has `Recorded`."""


class Probed(NamedTuple):
    """The status of each model, as a worker found it on starting."""

    status: list[dict[str, Any]]


class Counts(NamedTuple):
    """The values of the metrics: a worker's own, or from the supervisor the sum over all workers."""

    samples: dict[Any, Any]


class Recorded(NamedTuple):
    """The recordings that a worker has made since it last sent any."""

    packed: bytes
    """In MessagePack, which is much quicker than pickling so many small objects."""

    @classmethod
    def of(cls, recordings: list[Recording]) -> Self:
        return cls(msgpack.encode(recordings))

    def recordings(self) -> list[Recording]:
        return msgpack.decode(self.packed, type=list[Recording])


class HistoryQuery(NamedTuple):
    """A worker's question about the requests of all workers. The answer has the same number."""

    number: int
    query: Query


class HistoryAnswer(NamedTuple):
    number: int
    body: bytes | None


class Remembered(NamedTuple):
    """An entry of a worker's `ReasoningStore`, which the supervisor passes on to the other workers."""

    name: str
    data: bytes


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(4) + data)

    def close(self) -> None:
        self._writer.transport.abort()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            size = int.from_bytes(await self._reader.readexactly(4))
            return pickle.loads(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, ConnectionError):
            raise StopAsyncIteration from None
