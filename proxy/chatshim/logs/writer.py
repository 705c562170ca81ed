"""Writes the log to standard error from a thread, so that a pipe that nobody reads holds up no request."""

import atexit
import logging
import os
import threading
from collections import deque
from collections.abc import Iterable

MAX_QUEUED_BYTES = 1024 * 1024
ATOMIC_BYTES = 4096
"""Linux never interleaves a pipe write of up to this size with another worker's."""
EXIT_SECONDS = 1
"""How long an exit waits for the lines that are left."""

log = logging.getLogger("chatshim")


class LogWriter:
    """A bounded queue of lines, and the thread that writes them to a file descriptor."""

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        """How many lines did not fit in the queue, or could not be written."""
        self._descriptor = descriptor
        self._reported = 0
        self._queue: deque[bytes] = deque()
        self._unwritten_bytes = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def write(self, lines: Iterable[str]) -> None:
        """Queues lines, which have no line end yet, and returns at once."""
        with self._changed:
            for line in lines:
                data = line.encode(errors="backslashreplace") + b"\n"
                if self._unwritten_bytes + len(data) > MAX_QUEUED_BYTES:
                    self.dropped += 1
                else:
                    self._queue.append(data)
                    self._unwritten_bytes += len(data)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="log", daemon=True)
                self._thread.start()
                atexit.register(self.flush)
            self._changed.notify_all()

    def flush(self) -> None:
        """Waits up to EXIT_SECONDS for the queue to be written."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unwritten_bytes, EXIT_SECONDS)

    def _run(self) -> None:
        while True:
            batch = self._next_batch()
            is_written = self._write_all(b"".join(batch))
            with self._changed:
                self._unwritten_bytes -= sum(map(len, batch))
                self.dropped += 0 if is_written else len(batch)
                unreported = self.dropped - self._reported if is_written and not self._queue else 0
                self._reported += unreported
                self._changed.notify_all()
            if unreported:
                log.warning("%d lines were dropped, since standard error did not take them.", unreported)

    def _next_batch(self) -> list[bytes]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue)
            batch = [self._queue.popleft()]
            size = len(batch[0])
            while self._queue and (size := size + len(self._queue[0])) <= ATOMIC_BYTES:
                batch.append(self._queue.popleft())
            return batch

    def _write_all(self, data: bytes) -> bool:
        # A thread that is stuck in `sys.stderr` holds its lock, for which Python aborts at exit.
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError:
            return False
        return True


LOG_WRITER = LogWriter(descriptor=2)
