"""Reloading and stopping, alike with one worker and with several."""

import os
import signal

import pytest

from tests.servers.instance import refuses, until
from tests.servers.script import Gate

pytestmark = pytest.mark.parametrize("workers", [1, 2])


def test_edits_reach_every_worker_and_no_open_stream(started, configure, upstream, tmp_path, workers):
    instance = started(workers)
    upstream.script("one", gate := Gate(), " two")
    stream = instance.stream()

    configure("new", "listen: 1")
    until(lambda: instance.prompts() == {"new Hi"})
    instance.logged("A change to listen needs a restart")

    (tmp_path / "t.jinja").write_text("{% for m in messages %}{{ m.content }} {% endfor %}{{ word }}")
    until(lambda: instance.prompts() == {"Hi new"})

    configure("bad", "lisen: 0")
    instance.logged("the old config stays. c.yaml:1: lisen")
    assert instance.prompts() == {"Hi new"}

    os.killpg(instance.process.pid, signal.SIGHUP)
    instance.logged("the old config stays", times=2)

    gate.open()
    assert b" two" in (rest := stream.read())
    assert rest.endswith(b"data: [DONE]\n\n")
    assert "Replacing" not in instance.log


def test_an_edit_that_could_serve_no_request_is_not_taken(started, tmp_path, workers):
    instance, config = started(workers), tmp_path / "c.yaml"
    (tmp_path / "t.jinja").write_text("{% for m in message %}{{ m.content }}{% endfor %}")
    instance.logged("writes no user text")
    config.write_text(f"models: {{m: {{upstream: 'http://127.0.0.1:{instance.port}'}}}}")
    instance.logged("chatshim's own address")
    assert instance.prompts() == {"old Hi"}


def test_sigterm_drains(started, upstream, workers):
    instance = started(workers)
    upstream.script("one", gate := Gate(), " two")
    stream, port = instance.stream(), instance.port

    instance.process.terminate()
    until(lambda: refuses(port))
    gate.open()
    assert b" two" in stream.read()
    assert instance.process.wait(60) == 0
    assert "Traceback" not in instance.log


def test_a_second_ctrl_c_ends_open_requests(started, upstream, workers):
    instance = started(workers)
    upstream.script("one", Gate())
    with instance.stream():
        os.killpg(instance.process.pid, signal.SIGINT)
        instance.logged("Stopping")
        os.killpg(instance.process.pid, signal.SIGINT)
        assert instance.process.wait(60) == 130
        until(lambda: upstream.open_generations == 0)
    assert "Traceback" not in instance.log
