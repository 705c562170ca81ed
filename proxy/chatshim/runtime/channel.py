"""The private line between the supervisor and one worker, and its messages. Closing it stops the worker."""

import asyncio
import pickle
import socket
from typing import Any, NamedTuple, Self


class Reprobe:
    """Tells a worker to probe its servers again. A `Config` tells it to reload."""


class Probed(NamedTuple):
    """What a worker found out about its models on starting."""

    status: list[dict[str, Any]]


class Leaving:
    """Says that a worker accepts no more connections, and will exit once it has drained."""


class CountsWanted:
    """Asks the other side for its `Counts`."""


class Counts(NamedTuple):
    """The values of the metrics: a worker's own, or from the supervisor the sum over all workers."""

    samples: dict[Any, float]


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end))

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
