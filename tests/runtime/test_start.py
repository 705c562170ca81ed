"""Starting: what is said when it works, and when it cannot."""

import json
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from chatshim.cli import main
from chatshim.config import editor_schema
from tests.servers.instance import CHAT, until
from tests.servers.process import free_port
from tests.servers.script import Answer

URL = "http://127.0.0.1:1"
MODEL = f"models:\n  m:\n    upstream: {URL}\n"
FILES = {
    "typo.yaml": MODEL + "    tempalte: x",
    "tools.yaml": MODEL + "    tool_format: atuo",
    "reasoning.yaml": MODEL + "    reasoning_format: zzz",
    "broken.yaml": MODEL + "    template: broken.jinja",
    "comma.yaml": MODEL + "    defaults:\n      top_k: 1\n      temperature: 0,7",
    "range.yaml": MODEL + "    defaults: {top_p: 5}",
    "effort.yaml": MODEL + "    defaults: {reasoning_effort: off}",
    "mute.jinja": "[INST] {prompt} [/INST]",
    "raises.jinja": "{{ messages[0].content + suffix }}",
    "broken.jinja": "\n{% if %}",
}


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Runs chatshim in this process, and returns what it exits with."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("chatshim.runtime.supervisor.set_up_logging", lambda _: None)
    monkeypatch.setattr("chatshim.runtime.supervisor.run", lambda _: pytest.fail("it started"))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["chatshim", *line.split()])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give either a server's URL"),
        (f"{URL} --config typo.yaml", "give either a server's URL"),
        ("typo.yaml", "write --config typo.yaml"),
        ("localhost:8080", "must start with http://"),
        ("--config absent.yaml", "absent.yaml: No such file"),
        ("--config typo.yaml", "typo.yaml:4: models.m.tempalte: unknown key. Did you mean 'template'?"),
        ("--config typo.yaml --template chatml", "set `template` under the model"),
        ("--config tools.yaml", "tools.yaml:4: models.m.tool_format: 'atuo' is not a choice. Did you mean"),
        ("--config reasoning.yaml", "reasoning_format: 'zzz' is not a choice. Choose from: auto, "),
        ("--config broken.yaml", "broken.jinja, line 2"),
        (f"{URL} --template absent.jinja", "absent.jinja"),
        ("--config comma.yaml", "comma.yaml:6: models.m.defaults.temperature: a request with '0,7' is"),
        ("--config range.yaml", "Invalid 'top_p'"),
        ("--config effort.yaml", "Invalid 'reasoning_effort'"),
        (f"{URL} --template mute.jinja", "mute.jinja writes no user text. It must be Jinja"),
        (f"{URL} --template raises.jinja", "'suffix' is undefined"),
        (f"{URL} --template ~no-such-user/t.jinja", "is not a file"),
        (f"{URL} --template lama-2", "llama-2"),
        (f"{URL} --listen nowhere", "--listen: 'nowhere' is not HOST:PORT"),
    ],
)
def test_a_fault_is_one_line_that_says_what_to_do(command, tmp_path, arguments, message):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    [line] = command(f"serve --listen 0 {arguments}").splitlines()
    assert message in line


def test_a_taken_port(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "the port is taken" in command(f"serve {URL} --listen {taken.getsockname()[1]}")


def test_it_will_not_be_its_own_upstream(command):
    port = free_port()
    assert "own address" in command(f"serve http://localhost:{port}/v1 --listen {port}")


def test_version_and_schema(command, capsys):
    assert command("--version") == 0
    assert capsys.readouterr().out == f"chatshim {version('chatshim')}\n"
    assert command("schema") == 0
    assert json.loads(capsys.readouterr().out) == editor_schema()


def test_a_gated_model_says_how_to_get_access(serve, upstream, tmp_path):
    gated = Answer(401, headers={"X-Error-Code": "GatedRepo"})
    upstream.refusal = lambda request: gated
    env = {"HF_ENDPOINT": upstream.url, "HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
    instance = serve(URL, "--template", "hf:org/gated", "--listen", 0, env=env)
    assert instance.process.wait(60) == 1
    assert "HF_TOKEN" in instance.log
    assert "Traceback" not in instance.log


def test_the_summary_says_what_was_found_on_a_real_server(serve, llama):
    instance = serve(f"{llama.url}/v1", "--listen", 0)
    instance.logged("context")
    for fact in (f"llama.cpp at {llama.url}", "<|im_end|>", "4096 tokens"):
        assert fact in instance.log
    assert instance.request("/v1/chat/completions", CHAT | {"max_tokens": 1}).status == 200


def test_it_starts_without_its_server_and_logs_only_json(serve, upstream):
    upstream.stop()
    instance = serve(upstream.url, "--listen", 0, "--log-format", "json")
    instance.logged("not ready")
    assert instance.request("/v1/chat/completions", CHAT).status == 503
    upstream.start()
    until(lambda: instance.request("/v1/chat/completions", CHAT).status == 200)
    instance.process.terminate()
    assert instance.process.wait(60) == 0
    assert all(isinstance(json.loads(line), dict) for line in instance.log.splitlines())


def test_serving_imports_nothing_heavy(serve, upstream):
    instance = serve(upstream.url, "--listen", 0, env={"PYTHONPROFILEIMPORTTIME": "1"})
    instance.logged("is ready")
    imported = {line.rpartition("|")[2].strip() for line in instance.log.splitlines()}
    assert "uvloop" in imported
    assert not imported & {"rich", "huggingface_hub", "numpy", "transformers"}


def test_the_limit_on_open_files_is_raised():
    program = """
import asyncio, resource
from chatshim.runtime.process import run
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 512))
run(asyncio.sleep(0))
print(resource.getrlimit(resource.RLIMIT_NOFILE))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(512, 512)\n"
