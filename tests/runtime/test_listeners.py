import contextlib
import socket
import sys

import pytest

from chatshim.errors import ConfigError
from chatshim.runtime.listeners import open_listeners


@pytest.fixture
def listeners():
    with contextlib.ExitStack() as opened:
        yield [opened.enter_context(each) for each in open_listeners("localhost:0", 4)]


def waiting(listener):
    listener.setblocking(False)
    count = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            listener.accept()[0].close()
            count += 1
    return count


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux spreads connections")
def test_a_burst_is_queued_whole_and_spread_evenly(listeners):
    for _ in range(800):
        socket.create_connection(listeners[0].getsockname(), timeout=5).close()
    counts = [waiting(listener) for listener in listeners]
    assert sum(counts) == 800
    assert min(counts) > 125


def test_a_second_instance_cannot_share_the_port(listeners):
    with pytest.raises(ConfigError, match="the port is taken"):
        open_listeners(f"127.0.0.1:{listeners[0].getsockname()[1]}", 4)
