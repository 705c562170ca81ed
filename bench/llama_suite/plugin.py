"""A pytest plugin for llama.cpp's server tests, which runs in their own environment.

It gives every server the model `SUITE_MODEL`, so tests that expect the words of the suite's own model fail.
If `SUITE_CHATSHIM` names a Python that has chatshim, each server is put behind it.
"""

import contextlib
import os
from pathlib import Path

import pytest
from utils import ServerProcess, server_instances

from tests.servers.process import free_port, running

start_server, stop_server = ServerProcess.start, ServerProcess.stop
proxies = contextlib.ExitStack()


def start(server, *arguments, **options):
    if server.mmproj_url or server.model_url or "stories" not in f"{server.model_hf_repo}":
        pytest.skip("needs another model")
    with pytest.MonkeyPatch.context() as patch:
        # Undone afterwards, since a test may start its server twice.
        patch.setattr(server, "model_hf_repo", None)
        server.model_file, server.model_hf_file, server.offline = os.environ["SUITE_MODEL"], None, True
        server.server_host, server.server_port, server.n_threads = "127.0.0.1", free_port(), 1
        start_server(server, *arguments, **options)
    if python := os.environ.get("SUITE_CHATSHIM"):
        upstream, server.server_port = server.make_url(""), free_port()
        command = [python, "-m", "chatshim", "serve", upstream, "--listen", f"127.0.0.1:{server.server_port}"]
        proxies.enter_context(
            running("chatshim", command, server.server_port, ready="/chatshim/ready", seconds=90)
        )


def stop(server):
    proxies.close()
    stop_server(server)


ServerProcess.start, ServerProcess.stop = start, stop


@pytest.fixture(autouse=True)
def stop_servers():
    yield
    for server in list(server_instances):
        server.stop()


def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        with Path(os.environ["SUITE_PASSED"]).open("a") as passed:
            print(report.nodeid, file=passed)
