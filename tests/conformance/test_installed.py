"""The ways in that the README gives: a wheel, a git URL, and the demo."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance.sdk import ask, client_for
from tests.servers.process import answers
from tests.servers.proxy import chatshim_process

CHECKOUT = Path(__file__).resolve().parents[2]
UV = (sys.executable, "-m", "uv", "--quiet")
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def wheel(folder):
    run(*UV, "build", "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the work tree as it stands, less what git ignores."""
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    run(*git, "init", "--quiet", folder)
    for words in (["add", "--all"], ["commit", "--quiet", "--message", "Work tree"]):
        run(*git, "--git-dir", folder / ".git", "--work-tree", CHECKOUT, *words, cwd=CHECKOUT)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=needs("git"))])
def test_an_installed_chatshim_serves(source, llama, tmp_path):
    environment = tmp_path / "venv"
    run(*UV, "venv", "--python", sys.executable, environment)
    run(*UV, "pip", "install", "--python", environment, source(tmp_path / "source"))
    program = [environment / "bin/chatshim"]
    # A built-in template is a data file, which a package can leave out.
    for flags in ((), ("--template", "chatml")):
        with chatshim_process(llama.url, *flags, program=program) as chatshim, client_for(chatshim) as sdk:
            assert "Paris" in ask(sdk, messages=QUESTION, max_tokens=10, temperature=0).texts[0]


@needs("curl")
@pytest.mark.llama
def test_the_demo_prints_commands_that_work_and_cleans_up():
    command = [sys.executable, "-m", "tests.demo"]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as demo:
        try:
            guide = ""
            while "Ctrl-C" not in guide:
                line = demo.stdout.readline()
                assert line, f"the demo ended early:\n{guide}"
                guide += line
            curl, python = (part for part in guide.split("\n\n") if "capital of France" in part)
            assert "Paris" in run("sh", "-c", curl)
            assert "Paris" in run("sh", "-c", python)
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    chatshim, llama = dict.fromkeys(re.findall(r"http://127\.0\.0\.1:\d+", guide))
    assert not answers(f"{chatshim}/chatshim/health")
    assert not answers(f"{llama}/health")
