"""A server in a child process, on a loopback port."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Server:
    kind: str
    """llama.cpp, vllm or chatshim."""
    url: str
    pid: int | None = None
    log: Path | None = None

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])


def free_port(wanted=0):
    with socket.create_server(("127.0.0.1", wanted)) as sock:
        return sock.getsockname()[1]


def answers(url):
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False


@contextlib.contextmanager
def running(kind, command, port, *, ready="/health", env=None, cwd=None, seconds=480):
    """Run `command` for the length of the block, which starts once the path `ready` answers."""
    with tempfile.NamedTemporaryFile(prefix=f"{kind}-", suffix=".log") as log:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=cwd,
            env=os.environ | (env or {}),
            process_group=0,
        )
        server = Server(kind, f"http://127.0.0.1:{port}", process.pid, Path(log.name))
        try:
            deadline = time.monotonic() + seconds
            while ready and not answers(server.url + ready):
                if process.poll() is not None or time.monotonic() > deadline:
                    tail = server.log.read_text(errors="replace")[-4000:]
                    raise RuntimeError(f"{kind} did not start (exit status {process.returncode}):\n{tail}")
                time.sleep(0.1)
            yield server
        finally:
            stop(process)


def stop(process):
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(10)
    # vLLM's engine and a router's models are further processes in the server's group.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def exit_on_signals():
    """Make Ctrl-C and its kin unwind the stack, so that every `with` block stops its server."""

    def leave(*_):
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(0)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in numbers:
        signal.signal(number, leave)
