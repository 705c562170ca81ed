"""What every serving process sets up: its event loop, signals, threads and limit on open files."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Callable, Coroutine

from chatshim.cli.threads import Threads


def run(main: Coroutine[None, None, None]) -> None:
    if sys.platform == "win32":
        asyncio.run(_with_threads(main))
    else:
        import resource

        import uvloop

        # An open stream holds two sockets, and the usual soft limit is 1024.
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            most = 10240 if hard == resource.RLIM_INFINITY else hard  # macOS refuses its own "unlimited"
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
        uvloop.run(_with_threads(main))


async def _with_threads(main: Coroutine[None, None, None]) -> None:
    asyncio.get_running_loop().set_default_executor(Threads())
    await main


def on_signal(number: signal.Signals, action: Callable[[], object]) -> None:
    """Run `action` in the event loop whenever the signal arrives."""
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(action)

    signal.signal(number, handle)
