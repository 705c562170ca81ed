"""One worker process: serves the socket that it inherits, with the config that its supervisor sends."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

from chatshim.cli.channel import Channel
from chatshim.cli.logs import set_up_logging
from chatshim.cli.process import on_signal, run


def main() -> None:
    # A terminal sends these to every process of the job, and they are the supervisor's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    listener, line = (socket.socket(fileno=int(number)) for number in sys.argv[1:3])
    shared = Path(sys.argv[3])
    supervisor = os.getppid()
    lock = os.open(shared, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_SH)
    run(_work(listener, line, shared))
    if os.getppid() != supervisor:
        # A killed supervisor leaves its folder to the last worker out, which alone can get this lock.
        fcntl.flock(lock, fcntl.LOCK_UN)
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(shared, ignore_errors=True)


async def _work(listener: socket.socket, line: socket.socket, shared: Path) -> None:
    from chatshim.server import serving  # slow, so not before the signals are set aside

    channel = await Channel.over(line)
    on_signal(signal.SIGTERM, channel.close)
    if (config := await anext(channel, None)) is None:
        return
    set_up_logging(config.log_format)
    async with serving(config, listener, shared=shared) as gateway:

        async def report() -> None:
            await gateway.probed()
            channel.send(gateway.status())

        reporting = asyncio.create_task(report())
        async for config in channel:
            set_up_logging(config.log_format)
            gateway.reload(config)
        reporting.cancel()


if __name__ == "__main__":
    main()
