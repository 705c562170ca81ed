"""What the supervisor does when a process is lost."""

import os
import signal
from pathlib import Path

from tests.server.wire import CHATS, total
from tests.servers.instance import CHAT, refuses, until
from tests.servers.script import Gate


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_successors_get_the_config_in_force_and_not_a_bad_edit(started, configure, tmp_path):
    instance = started(2)
    configure("new")
    instance.logged("Reloaded")
    (tmp_path / "t.jinja").write_text("{% if %}")
    configure("bad")
    instance.logged("the old config stays")

    for pid in instance.workers:
        os.kill(pid, signal.SIGKILL)
    instance.logged("ended with signal 9", times=2)
    assert instance.prompts() == {"new Hi"}


def test_workers_that_keep_dying_are_replaced_ever_more_slowly(serve, upstream):
    instance = serve(upstream.url, "--listen", 0, "--workers", 2)
    for count in (2, 3, 4):
        instance.logged(" started.", times=count)
        os.kill(instance.workers[-1], signal.SIGKILL)
    instance.logged("Replacing a worker in 1 s")


def test_a_draining_worker_is_replaced_before_it_exits(started, upstream):
    instance = started(2)
    assert instance.prompts() == {"old Hi"}
    upstream.script("one", gate := Gate(), " two")
    stream = instance.stream()
    for pid in instance.workers:
        os.kill(pid, signal.SIGTERM)
    instance.logged(" started.", times=4)
    assert instance.prompts() == {"old Hi"}
    gate.open()
    assert b" two" in stream.read()


def test_a_killed_supervisor_leaves_no_orphan(started, upstream):
    instance = started(2)
    upstream.script("one", gate := Gate(), " two")
    stream, port = instance.stream(), instance.port
    instance.process.kill()
    until(lambda: refuses(port))
    gate.open()
    assert b" two" in stream.read()
    until(lambda: not any(map(is_running, instance.workers)))


def test_counts_need_no_temporary_folder_and_outlive_their_workers(started, upstream, tmp_path):
    def counted():
        return total(
            instance.request("/chatshim/metrics").read().decode(), "chatshim_requests_total", route=CHATS
        )

    instance = started(2)
    (tmp_path / "tmp").rmdir()  # This fails unless it is empty.
    for _ in range(10):
        instance.request(CHATS, CHAT).read()
    assert counted() == 10

    for pid in instance.workers:
        os.kill(pid, signal.SIGKILL)
    instance.logged("ended with signal 9", times=2)
    assert counted() == 10

    upstream.script("one", gate := Gate(), " two")
    stream = instance.stream()
    assert instance.prompts() == {"old Hi"}
    for pid in instance.workers[2:]:
        os.kill(pid, signal.SIGTERM)
    instance.logged(" started.", times=6)
    gate.open()
    stream.read()
    until(lambda: counted() == 11)
    assert not (tmp_path / "tmp").exists()
