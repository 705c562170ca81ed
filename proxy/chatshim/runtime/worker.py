"""One worker process: serves the socket that it inherits, with the config that its supervisor sends."""

import asyncio
import contextlib
import signal
import socket
import sys
from itertools import count
from typing import TYPE_CHECKING, Any

from chatshim.config import Config
from chatshim.errors import ApiError
from chatshim.logs.formats import set_up_logging
from chatshim.recording.history import Query
from chatshim.runtime.channel import (
    Channel,
    Counts,
    HistoryAnswer,
    HistoryQuery,
    Notice,
    Probed,
    Recorded,
    Remembered,
)
from chatshim.runtime.process import on_signal, run
from chatshim.runtime.worker_metrics import COLLECT_SECONDS

if TYPE_CHECKING:
    from chatshim.server import Gateway

QUERY_SECONDS = 30


def main() -> None:
    # A terminal sends these to every process of the job, and they are the supervisor's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    listener, connection = (socket.socket(fileno=int(number)) for number in sys.argv[1:3])
    run(_work(listener, connection))


async def _work(listener: socket.socket, connection: socket.socket) -> None:
    from chatshim.server import serving  # This is slow, so it comes after the signals are ignored.

    channel, stop = Channel(*await asyncio.open_connection(sock=connection)), asyncio.Event()
    on_signal(signal.SIGTERM, stop.set)
    if (config := await anext(channel, None)) is None:
        return
    set_up_logging(config.log_format)
    async with serving(config, listener) as gateway:
        supervisor = _SupervisorClient(channel, gateway)
        gateway.metrics.sum_over_workers = supervisor.total_counts
        gateway.query_history = supervisor.query_history
        gateway.reasoning.share = lambda name, data: channel.send(Remembered(name, data))
        tasks = [asyncio.create_task(supervisor.follow()), asyncio.create_task(supervisor.report_probe())]
        tasks[0].add_done_callback(lambda _: stop.set())
        await stop.wait()
        channel.send(Notice.DRAINING)
    supervisor.send_counts()
    for task in tasks:
        task.cancel()


class _SupervisorClient:
    """A worker's side of the conversation with its supervisor."""

    def __init__(self, channel: Channel, gateway: "Gateway") -> None:
        self._channel = channel
        self._gateway = gateway
        self._total = Counts({})
        self._total_arrived = asyncio.Event()
        self._asking = asyncio.Lock()
        self._query_numbers = count()
        self._answers: dict[int, asyncio.Queue[bytes | None]] = {}

    async def follow(self) -> None:
        """Acts on the supervisor's messages, until it closes the channel."""
        self.send_counts()
        async for message in self._channel:
            match message:
                case Config():
                    set_up_logging(message.log_format)
                    self._gateway.reload(message)
                case Notice.REPROBE:
                    self._gateway.reprobe()
                case Notice.COUNTS_WANTED:
                    self.send_counts()
                case Remembered(name, data):
                    self._gateway.reasoning.keep(name, data)
                case Counts():
                    self._total = message
                    self._total_arrived.set()
                case HistoryAnswer(number, body) if number in self._answers:
                    self._answers[number].put_nowait(body)

    async def report_probe(self) -> None:
        self._channel.send(Probed(await self._gateway.probed()))

    def send_counts(self) -> None:
        if recordings := self._gateway.history.take():
            self._channel.send(Recorded.of(recordings))
        self._channel.send(Counts(self._gateway.metrics.samples()))

    async def total_counts(self) -> dict[Any, float]:
        """Returns the sum over all workers, or the last one known if the supervisor does not answer."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3 * COLLECT_SECONDS), self._asking:
                self._total_arrived.clear()
                self._channel.send(Notice.COUNTS_WANTED)
                await self._total_arrived.wait()
        return self._total.samples

    async def query_history(self, query: Query) -> bytes | None:
        number = next(self._query_numbers)
        self._answers[number] = asyncio.Queue()
        self._channel.send(HistoryQuery(number, query))
        try:
            return await asyncio.wait_for(self._answers[number].get(), QUERY_SECONDS)
        except TimeoutError:
            raise ApiError(503, "The supervisor, which holds the recordings, does not answer.") from None
        finally:
            del self._answers[number]


if __name__ == "__main__":
    main()
