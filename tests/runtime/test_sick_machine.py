"""Serving goes on, and ends cleanly, when the log or the Hub does not work."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import urllib.request

import pytest

from chatshim.logs.writer import MAX_QUEUED_BYTES, LogWriter
from chatshim.templates import load_template
from chatshim.templates.hub import ANSWER_SECONDS
from tests.server.wire import total
from tests.servers.instance import CHAT, refuses, until
from tests.servers.process import free_port
from tests.servers.proxy import CHATSHIM

PLAIN = "{% for m in messages %}<<{{ m.role }}>> {{ m.content }}\n{% endfor %}<<assistant>>"


@contextlib.contextmanager
def listening(upstream, workers, *, wrapper=(), stderr=None):
    """Yields the process, and a function that fetches a path from it."""
    port = free_port()
    command = [*wrapper, *CHATSHIM, "serve", upstream.url, "--listen", str(port), "--workers", str(workers)]

    def fetch(path):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
            return reply.read().decode()

    with subprocess.Popen(command, stderr=stderr, process_group=0) as process:
        try:
            until(lambda: not refuses(port))
            yield process, fetch
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_log_pipe_that_nobody_reads_holds_up_neither_requests_nor_the_exit(upstream):
    with listening(upstream, 1, stderr=subprocess.PIPE) as (process, fetch):
        for _ in range(400):  # Their lines are more than twice what a pipe holds.
            fetch("/v1/models/" + "%7B" * 150)
        process.terminate()
        assert process.wait(30) == 0


@pytest.mark.parametrize(("workers", "closed"), [(1, "2>&-"), (2, "<&- >&- 2>&-")])
def test_sigterm_is_a_clean_exit_with_standard_error_closed(upstream, workers, closed):
    with listening(upstream, workers, wrapper=["sh", "-c", f'exec "$@" {closed}', "sh"]) as (process, fetch):
        fetch("/v1/models")
        process.terminate()
        assert process.wait(30) == 0


def test_lines_that_a_broken_pipe_refuses_are_counted(upstream):
    with listening(upstream, 2, stderr=subprocess.PIPE) as (process, fetch):
        process.stderr.close()
        for _ in range(5):
            fetch("/v1/models")
        until(lambda: total(fetch("/chatshim/metrics"), "chatshim_log_lines_dropped_total") >= 5)
        process.terminate()
        assert process.wait(30) == 0


def test_each_line_is_written_whole_or_counted_and_the_log_says_so(caplog):
    reading, writing = os.pipe()
    writer, line = LogWriter(writing), "x" * 99
    count = 3 * MAX_QUEUED_BYTES // 100
    for _ in range(count):
        writer.write([line])
    assert count / 2 < writer.dropped < count
    with os.fdopen(reading) as pipe:
        assert {pipe.readline() for _ in range(count - writer.dropped)} == {line + "\n"}
        until(lambda: f"{writer.dropped} lines were dropped" in caplog.text)
        os.close(writing)
        assert pipe.read() == ""


@pytest.fixture
def silent_hub(tmp_path):
    """The environment for a Hub that accepts and never answers, and a test of whether it was called."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        env = {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
        yield env, lambda: select.select([listener], [], [], 0)[0]


def test_a_cached_template_is_used_when_the_hub_never_answers(serve, fake, silent_hub, tmp_path):
    repository = tmp_path / "hub/models--org--model"
    (snapshot := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (snapshot / "chat_template.jinja").write_text(PLAIN)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    env, was_called = silent_hub
    upstream = fake("vllm", root="org/model", template=PLAIN, tokenizer_info=False)
    instance = serve(upstream.url, "--listen", 0, env=env)
    instance.logged("hf:org/model")
    assert was_called()
    assert json.load(instance.request("/chatshim/explain", CHAT))["prompt"] == "<<user>> Hi\n<<assistant>>"
    instance.process.terminate()
    assert instance.process.wait(30) == 0


@pytest.mark.parametrize(("kind", "options"), [("vllm", {"tokenizer_info": False}), ("tgi", {})])
def test_an_exit_does_not_wait_for_the_hub(serve, fake, silent_hub, kind, options):
    env, was_called = silent_hub
    instance = serve(fake(kind, **options).url, "--listen", 0, env=env)
    until(was_called)
    instance.process.terminate()
    assert instance.process.wait(1.5 * ANSWER_SECONDS) == 0


def test_the_wait_for_a_template_that_is_not_cached_is_bounded(silent_hub):
    program = "hub.ANSWER_SECONDS = 0.2; hub.fetch_files('hf:org/model', [])"
    command = [sys.executable, "-c", f"from chatshim.templates import hub; {program}"]
    ended = subprocess.run(
        command, env=os.environ | silent_hub[0], capture_output=True, text=True, timeout=60
    )
    assert "hf:org/model is not cached, and the Hub is not reachable" in ended.stderr


def test_a_slow_download_goes_on_while_the_hub_answers(monkeypatch, tmp_path):
    def download(*_, local_files_only=False, **options):
        if not local_files_only and answered.wait(30):
            (tmp_path / "chat_template.jinja").write_text(PLAIN)
        return tmp_path

    answered = threading.Event()
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr("huggingface_hub.repo_info", lambda *_, timeout: answered.set())
    monkeypatch.setattr("chatshim.templates.hub.ANSWER_SECONDS", 0.01)
    assert load_template("hf:org/model").source == PLAIN


@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_has_the_server_probed_again(serve, fake, workers, tmp_path):
    upstream = fake("vllm", template=PLAIN)
    config = {"limits": {"health_seconds": 3600}, "models": {"m": {"upstream": upstream.url}}}
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    instance = serve("--config", "c.yaml", "--listen", 0, "--workers", workers)
    assert instance.prompts() == {"<<user>> Hi\n<<assistant>>"}
    # No sample chat would show this change.
    upstream.template = PLAIN.replace("m.content", "m.content | replace('Hi', 'Hello')")
    instance.process.send_signal(signal.SIGHUP)
    until(lambda: instance.prompts() == {"<<user>> Hello\n<<assistant>>"})
