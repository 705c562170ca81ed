"""The manual's examples work, and its links lead somewhere. tests/deploy has the deployment commands."""

import asyncio
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from chatshim.config import load_config
from tests.servers.proxy import CHATSHIM, chatshim_process

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SERVER, PROXY = "http://127.0.0.1:8080", "http://127.0.0.1:8090"


def examples(language):
    return [block for text in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", text, re.S)]


COMMANDS = sorted(
    {line for block in examples("sh") for line in block.splitlines() if line.startswith("chatshim ")}
)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs(command, llama):
    _, verb, *arguments = shlex.split(command.replace(SERVER, llama.url))
    if verb == "serve":
        with chatshim_process(*arguments) as served:
            assert "Base URL for clients" in served.log.read_text()
    else:
        assert subprocess.run([*CHATSHIM, verb, *arguments], capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    "code", examples("python"), ids=lambda code: re.search(r"(?:client|chatshim)\.(\w+)", code)[1]
)
async def test_a_program_runs(code, proxy, llama):
    chatshim = await proxy(llama, defaults={"temperature": 0, "max_tokens": 40})
    command = [sys.executable, "-c", code.replace(PROXY, chatshim.url)]
    ran = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.strip()


@pytest.mark.parametrize("text", examples("yaml"), ids=lambda text: text.partition(":")[0])
def test_a_config_loads(text, tmp_path, monkeypatch):
    monkeypatch.setenv("CHATSHIM_KEY", "secret")
    (tmp_path / "models.yaml").write_text(text)
    assert load_config(tmp_path / "models.yaml").models


def test_the_readme_quotes_the_output_that_the_check_command_is_tested_against():
    (table,) = re.findall(r"…\n(.*?)```", PAGES[ROOT / "README.md"], re.S)
    assert table in PAGES[ROOT / "docs/inspecting.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*\]\([^`\n]*`", "", PAGES[page], flags=re.S)
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], link
