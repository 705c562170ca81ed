"""Counts the tests of llama.cpp's server that pass on it alone, and how many still pass through chatshim."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from bench.report import table
from tests.servers.cache import cached
from tests.servers.gguf_file import gguf_file
from tests.servers.llama_source import RELEASE, compiled_server, llama_source
from tests.servers.process import exit_on_signals

ROOT = Path(__file__).parents[2]
SUITE = "tools/server/tests"
TOPICS = "basic chat_completion completion compat_anthropic compat_oai_responses ignore_eos template tokenize"
"""The test files that need only one text model."""
DOWNLOADS_AN_IMAGE = "unit/test_compat_anthropic.py::test_anthropic_vision_base64_with_multimodal_model"


def install_requirements(folder):
    venv.create(folder, symlinks=True)
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", folder / "bin/python"]
    subprocess.check_call([*uv, "-r", llama_source() / SUITE / "requirements.txt"])


def copy_suite(folder):
    """Copy the tests, which write beside themselves and find templates by a relative path."""
    (folder / "models").symlink_to(llama_source() / "models")
    return shutil.copytree(llama_source() / SUITE, folder / SUITE)


def passing(suite, arguments, **env):
    """Run pytest in the suite's own environment, and return the ids of the tests that passed."""
    python = cached(f"llama.cpp-{RELEASE}-suite", install_requirements) / "bin/python"
    with tempfile.NamedTemporaryFile("r") as passed:
        env |= {"LLAMA_SERVER_BIN_PATH": compiled_server(), "SUITE_MODEL": gguf_file()}
        env |= {"SUITE_PASSED": passed.name, "PYTHONPATH": ROOT}
        pytest = [python, "-m", "pytest", "-q", "--noconftest", "-p", "bench.llama_suite.plugin"]
        subprocess.run([*pytest, *arguments], cwd=suite, env=os.environ | env, stdout=sys.stderr)
        return passed.read().splitlines()


parser = argparse.ArgumentParser("python -m bench.llama_suite", description=__doc__)
parser.add_argument("-k", default="", metavar="EXPRESSION", help="choose tests, as in pytest")
chosen = ["-k", parser.parse_args().k, "-m", "not slow and not heavy", "--deselect", DOWNLOADS_AN_IMAGE]
files = [f"unit/test_{topic}.py" for topic in TOPICS.split()]

exit_on_signals()
with tempfile.TemporaryDirectory() as name:
    suite = copy_suite(Path(name))
    alone = passing(suite, ["--tb=no", *chosen, *files])
    if not alone:
        sys.exit("No test passed on the server alone.")
    through = passing(suite, ["--tb=short", "--show-capture=no", *alone], SUITE_CHATSHIM=sys.executable)

share = f"{len(through) / len(alone):.1%}"
table(
    ["llama.cpp", "Pass alone", "Pass through chatshim", "Share"],
    [[RELEASE, len(alone), len(through), share]],
)
for test in sorted({*alone} - {*through}):
    print(f"Fails through chatshim: {test}")
