"""Real llama.cpp: numbered builds from conda-forge, and the latest release from its source."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.servers.conda import conda_program
from tests.servers.gguf_file import gguf_file
from tests.servers.llama_source import RELEASE, compiled_server
from tests.servers.model import OWN
from tests.servers.process import free_port, running

LATEST, CURRENT, OLD = RELEASE, 9222, 5649
BUILDS = [CURRENT, pytest.param(LATEST, marks=pytest.mark.llama_latest)]
"""The builds to parametrize a test on a puppet with."""


def llama_program(build=CURRENT):
    """The path of `llama-server`. For the current build, the user's own goes first."""
    if build == LATEST:
        return compiled_server()
    if build == CURRENT and (own := os.environ.get("CHATSHIM_LLAMA_SERVER") or shutil.which("llama-server")):
        return own
    return conda_program("llama-server", f"llama.cpp =={build} cpu*", f"llama.cpp-{build}")


@contextlib.contextmanager
def llama_server(
    build=CURRENT,
    *,
    model=None,
    add_bos=False,
    template=OWN,
    api_key=None,
    context=4096,
    slots=2,
    router=(),
    port=None,
    flags=(),
    env=None,
):
    """Run llama.cpp on one thread. `context` is per slot; `router` names the models of a router."""
    port = port or free_port()
    model = model or gguf_file(with_template=template is not None)
    command = [llama_program(build), "--host", "127.0.0.1", "--port", port, "--jinja"]
    command += ["--threads", 1, "--poll", 0, "--ctx-size", context * slots, "--parallel", slots]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for alias in router:
            (folder / f"{alias}.gguf").symlink_to(model)
        command += ["--models-dir", folder] if router else ["--model", model]
        if isinstance(template, str):
            (folder / "template.jinja").write_text(template, encoding="utf-8")
            command += ["--chat-template-file", folder / "template.jinja"]
        if add_bos:
            command += ["--override-kv", "tokenizer.ggml.add_bos_token=bool:true"]
        if api_key:
            command += ["--api-key", api_key]
        # A router also lists whatever models the user's own cache holds.
        env = {"LLAMA_CACHE": f"{name}/cache", **(env or {})}
        with running("llama.cpp", [*command, *flags], port, env=env) as server:
            yield server
