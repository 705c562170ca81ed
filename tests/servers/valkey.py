"""Real Valkey, from conda-forge."""

import contextlib
import tempfile

import redis

from tests.servers.conda import conda_program
from tests.servers.instance import refuses, until
from tests.servers.process import Server, free_port, running


@contextlib.contextmanager
def valkey_server(*flags, port=None):
    """Yields a `Server` whose URL is one for the `store` setting."""
    port = port or free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [conda_program("valkey-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        with running("valkey", [*command, *flags], port, ready=None, cwd=folder) as server:
            until(lambda: not refuses(port))
            yield Server("valkey", f"redis://127.0.0.1:{port}", server.pid, server.log)


def connect(server):
    return redis.Redis.from_url(server.url, decode_responses=True)
