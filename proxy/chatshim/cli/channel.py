"""The private line between the supervisor and one worker. Its end tells each that the other is leaving."""

import asyncio
import pickle
import socket
from typing import Any, Self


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
