"""Sets up a process: its standard streams, event loop, signals, interpreter and limit on open files."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable, Coroutine


def run(main: Coroutine[None, None, None]) -> None:
    _tune_interpreter()
    if sys.platform == "win32":
        asyncio.run(main)
    else:
        import resource

        import uvloop

        # An open stream holds two sockets, and the usual soft limit is 1024.
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            most = 10240 if hard == resource.RLIM_INFINITY else hard  # macOS refuses its own "unlimited"
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
        uvloop.run(main)


def fill_standard_descriptors() -> None:
    """Opens the null device in place of a closed standard stream.

    Otherwise a socket would get that number: the log would be written to it, and libuv aborts on closing it.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _tune_interpreter() -> None:
    # After each system call, the event loop waits this long for a busy thread to yield the GIL.
    sys.setswitchinterval(0.0005)
    # Requests leave few cycles, and under load the default has the collector run for nearly each one.
    gc.set_threshold(5000, 10, 10)
    # A full collection halts every stream, so it is spared all that was imported.
    gc.freeze()


def on_signal(number: signal.Signals, action: Callable[[], object]) -> None:
    """Runs `action` in the event loop whenever the signal arrives."""
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(action)

    signal.signal(number, handle)
