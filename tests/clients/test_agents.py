"""Real coding agents, set up as the manual says, each finish an edit that a scripted model makes."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from tests.clients import installation
from tests.servers.fake_llama import FakeLlama
from tests.servers.proxy import chatshim_process

pytestmark = pytest.mark.clients

MANUAL = Path(__file__).parents[2] / "docs/clients.md"
BEFORE, AFTER = "High tide is at noon.\n", "High tide is at dusk.\n"
DONE = "The tide table is mended."
PATCH = f"*** Begin Patch\n*** Update File: tides.txt\n@@\n-{BEFORE}+{AFTER}*** End Patch\n"


def recipe(name, url):
    """The manual's code block that follows a file's name, pointed at this chatshim."""
    block = re.search(
        rf"{re.escape(name)}`[^`]*```\w+\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL
    )
    return block[1].replace("http://127.0.0.1:8090", url)


def making(*calls):
    """A model that makes one of the calls in each step, and then says that it is done."""

    def model(generation):
        step = generation.prompt.count("Taking a step.")
        if step == len(calls) or calls[step]["name"] not in generation.prompt:
            return [DONE]
        return ["Taking a step.\n", f"<tool_call>\n{json.dumps(calls[step])}\n</tool_call>"]

    return model


@pytest.fixture(scope="module")
def served():
    with (
        FakeLlama(context=131_072) as server,
        chatshim_process(config={"models": {"qwen": {"upstream": server.url}}}) as chatshim,
    ):
        yield server, chatshim.url


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "tides.txt").write_text(BEFORE)
    return folder


def run(command, project, **settings):
    """Runs with none of the user's settings, behind a proxy that refuses all but loopback traffic."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{closed.getsockname()[1]}")
        env = {"HOME": str(project.parent), "PATH": os.defpath, "NO_PROXY": "127.0.0.1", "DO_NOT_TRACK": "1"}
        done = subprocess.run(
            command,
            cwd=project,
            env=env | proxies | settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
    assert (done.returncode, (project / "tides.txt").read_text()) == (0, AFTER), done.stdout + done.stderr
    assert DONE in done.stdout


def test_codex_applies_a_patch_under_its_grammar(served, project):
    server, url = served
    server.default = making({"name": "apply_patch", "arguments": {"input": PATCH}})
    (home := project.parent / ".codex").mkdir()
    for name in ("config.toml", "models.json"):
        (home / name).write_text(recipe(f"~/.codex/{name}", url))
    codex = installation.node_modules(installation.AGENTS) / "@openai/codex/bin/codex.js"
    # Its sandbox needs kernel features that containers lack.
    flags = ["--skip-git-repo-check", "--sandbox", "danger-full-access"]
    run([installation.node(), codex, "exec", *flags, "Mend the tide table."], project)
    assert "*** Begin Patch" in server.generations[-1].request.body["grammar"]
    assert "Success. Updated" in server.generations[-1].prompt


@pytest.mark.parametrize("provider", ["@ai-sdk/openai-compatible", "@ai-sdk/anthropic"])
def test_opencode_reads_and_edits_a_file(served, project, provider):
    server, url = served
    path = str(project / "tides.txt")
    server.default = making(
        {"name": "read", "arguments": {"filePath": path}},
        {"name": "edit", "arguments": {"filePath": path, "oldString": "noon", "newString": "dusk"}},
    )
    config = json.loads(recipe("opencode.json", url))
    config["provider"]["chatshim"]["npm"] = provider
    config["provider"]["chatshim"]["options"]["apiKey"] = "unused"
    (project / "opencode.json").write_text(json.dumps(config))
    # Without its install script, the program is only in the package for this platform.
    opencode = max(installation.node_modules(installation.AGENTS).glob("opencode-*-*/bin/opencode"))
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    settings = {f"OPENCODE_DISABLE_{name}": "1" for name in switches}
    run([opencode, "run", "--title", "Tides", "Mend the tide table."], project, **settings)
    assert BEFORE.strip() in server.generations[-1].prompt
