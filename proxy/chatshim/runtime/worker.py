"""One worker process: serves the socket that it inherits, with the config that its supervisor sends."""

import asyncio
import contextlib
import signal
import socket
import sys
from typing import TYPE_CHECKING, Any

from chatshim.config import Config
from chatshim.runtime.channel import Channel, Counts, CountsWanted, Leaving, Probed, Reprobe
from chatshim.runtime.counts import COLLECT_SECONDS
from chatshim.runtime.logs import set_up_logging
from chatshim.runtime.process import on_signal, run

if TYPE_CHECKING:
    from chatshim.server import Gateway


def main() -> None:
    # A terminal sends these to every process of the job, and they are the supervisor's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    listener, line = (socket.socket(fileno=int(number)) for number in sys.argv[1:3])
    run(_work(listener, line))


async def _work(listener: socket.socket, line: socket.socket) -> None:
    from chatshim.server import serving  # slow, so not before the signals are set aside

    channel, stop = await Channel.over(line), asyncio.Event()
    on_signal(signal.SIGTERM, stop.set)
    if (config := await anext(channel, None)) is None:
        return
    set_up_logging(config.log_format)
    async with serving(config, listener) as gateway:
        supervisor = _Supervisor(channel, gateway)
        gateway.metrics.sum_over_workers = supervisor.total_counts
        tasks = [asyncio.create_task(supervisor.follow()), asyncio.create_task(supervisor.report_probe())]
        tasks[0].add_done_callback(lambda _: stop.set())
        await stop.wait()
        channel.send(Leaving())
    supervisor.send_counts()
    for task in tasks:
        task.cancel()


class _Supervisor:
    """A worker's side of the conversation with its supervisor."""

    def __init__(self, channel: Channel, gateway: "Gateway") -> None:
        self._channel = channel
        self._gateway = gateway
        self._total = Counts({})
        self._total_arrived = asyncio.Event()
        self._asking = asyncio.Lock()

    async def follow(self) -> None:
        """Acts on the supervisor's messages, until it closes the channel."""
        self.send_counts()
        async for message in self._channel:
            match message:
                case Config():
                    set_up_logging(message.log_format)
                    self._gateway.reload(message)
                case Reprobe():
                    self._gateway.reprobe()
                case CountsWanted():
                    self.send_counts()
                case Counts():
                    self._total = message
                    self._total_arrived.set()

    async def report_probe(self) -> None:
        await self._gateway.probed()
        self._channel.send(Probed(self._gateway.status()))

    def send_counts(self) -> None:
        self._channel.send(Counts(self._gateway.metrics.counts()))

    async def total_counts(self) -> dict[Any, float]:
        """Returns the sum over all workers, or the last one known if the supervisor does not answer."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3 * COLLECT_SECONDS), self._asking:
                self._total_arrived.clear()
                self._channel.send(CountsWanted())
                await self._total_arrived.wait()
        return self._total.samples


if __name__ == "__main__":
    main()
