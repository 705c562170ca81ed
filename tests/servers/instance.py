"""`chatshim serve` as an operator has it: a process, its log and its port."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time

from tests.servers.proxy import CHATSHIM

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def until(condition):
    """The condition's first true value."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def refuses(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) != 0


class Instance:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def logged(self, text, times=1):
        until(lambda: self.log.count(text) >= times or self.process.poll() is not None)
        assert self.log.count(text) >= times, self.log

    @property
    def port(self):
        self.logged("Base URL")
        return int(re.search(r"Base URL for clients: http://127.0.0.1:(\d+)/v1", self.log)[1])

    @property
    def workers(self):
        return [int(pid) for pid in re.findall(r"Worker (\d+) started", self.log)]

    def request(self, path, body=None):
        """Each on a connection of its own, so that they spread over the workers."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Content-Type": "application/json", "Connection": "close"}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse()

    def prompts(self):
        """What the workers make of a chat. All but once in millions, each of two is asked."""
        return {json.load(self.request("/chatshim/explain", CHAT)).get("prompt") for _ in range(24)}

    def stream(self):
        response = self.request("/v1/chat/completions", CHAT | {"stream": True})
        assert response.status == 200, response.read()
        return response


@contextlib.contextmanager
def serving(folder, *arguments, program=(*CHATSHIM, "serve"), env=None):
    """Runs in `folder`, with its temporary files in `folder`/tmp."""
    (folder / "tmp").mkdir(exist_ok=True)
    log = folder / "serve.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*program, *map(str, arguments)],
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder / "tmp")} | (env or {}),
            stderr=output,
            process_group=0,
        )
    try:
        yield Instance(process, log)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(log.read_text(encoding="utf-8"))
