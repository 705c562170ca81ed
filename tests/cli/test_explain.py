import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.command import chatshim
from tests.servers.model import BOS, EOS

ACCENTED = {"messages": [{"role": "user", "content": "Déjà vu"}]}
PRETTY = json.dumps(ACCENTED, indent=2, ensure_ascii=False)
HOSTILE = "[red]a[/red] :smile: \x1b]0;title\x07 \x9b2J \u202e \r"
MANUAL = Path(__file__).parents[2] / "docs/inspecting.md"


def test_the_manuals_example_is_the_real_output(fake):
    shown = re.search(
        r"\$ chatshim explain \S+ --system \"(.*?)\" --user \"(.*?)\"\n(.*?)…",
        MANUAL.read_text("utf-8"),
        re.S,
    )
    server = fake("llama", add_bos=True)
    ran = chatshim("explain", server.url, "--system", shown[1], "--user", shown[2])
    assert (ran.code, ran.out[: len(shown[3])], ran.err) == (0, shown[3], "")
    assert not server.generations


def test_white_space_is_visible_and_only_real_control_tokens_are_coloured(upstream, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    out = chatshim("explain", upstream.url, "--system", " a  b c\t", "--user", EOS).out
    assert re.findall(r"\x1b\[1;35m(.*?)\x1b", out) == [BOS, EOS, BOS, EOS, BOS]
    assert "system↵\n·a··b c→<" in re.sub(r"\x1b\[[\d;]*m", "", out)


@pytest.mark.parametrize("flags", [[], ["--tokens"], ["--json"]])
def test_text_is_never_markup_or_a_control_sequence(upstream, flags):
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": HOSTILE}}}
    body = {"model": HOSTILE, "messages": [{"role": "user", "content": HOSTILE}], "response_format": form}
    ran = chatshim("explain", upstream.url, *flags, stdin=json.dumps(body | {"stop": HOSTILE}).encode())
    assert "[red]a[/red] :smile:" in ran.out
    assert ran.out.replace("\n", "").isprintable()


async def test_json_is_the_routes_own_answer(upstream, proxy, tmp_path):
    config, request = tmp_path / "c.yaml", tmp_path / "r.json"
    config.write_text(f"api_keys: [secret]\nmodels: {{m: {{upstream: '{upstream.url}'}}}}")
    request.write_text(json.dumps(ACCENTED))
    ran = await asyncio.to_thread(chatshim, "explain", "--config", config, request, "--json")
    assert json.loads(ran.out) == (await (await proxy(upstream)).post("/chatshim/explain", ACCENTED)).json


def test_it_shows_the_grammar_and_what_was_relaxed(upstream):
    form = {
        "type": "json_schema",
        "json_schema": {"name": "n", "schema": {"type": "array", "uniqueItems": True}},
    }
    out = chatshim(
        "explain", upstream.url, "-", stdin=json.dumps(ACCENTED | {"response_format": form}).encode()
    ).out
    assert re.search(r"Grammar\nroot ::= .*Relaxed.*#/uniqueItems", out, re.S)


def test_a_chat_that_the_server_renders_is_shown_too(upstream, tmp_path):
    (config := tmp_path / "c.yaml").write_text(
        f"models: {{m: {{upstream: '{upstream.url}', chats_as: chat}}}}"
    )
    out = chatshim("explain", "-c", config, "--user", "Hi").out
    assert "template applied by the server" in out
    assert f"user↵\nHi{EOS}" in out


def test_with_no_request_it_shows_a_sample(upstream):
    ran = chatshim("explain", upstream.url)
    assert ran.out.startswith("Model smollm2.gguf")
    assert "Hello!" in ran.out
    assert "sample" in ran.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_request_files_from_any_editor_work(upstream, tmp_path, encoding):
    (file := tmp_path / "requête.json").write_bytes(PRETTY.replace("\n", "\r\n").encode(encoding))
    assert f"user↵\nDéjà vu{EOS}" in chatshim("explain", upstream.url, file).out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read .*r.json: No such file"),
        (PRETTY.encode("latin-1"), "r.json is not UTF-8"),
        (b"", "r.json is not valid JSON"),
        (b'{\n"messages": [,]}', "r.json is not valid JSON: .*line 2"),
        (b"[]", "must hold a JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"messages": []}', r"at least one message. \(status 400\)"),
        (b'{"prompt": "\\x"}', "not valid JSON"),
    ],
    ids=range(8),
)
def test_a_bad_request_file_names_the_cause(upstream, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "r.json").write_bytes(content)
    ran = chatshim("explain", upstream.url, tmp_path / "r.json")
    assert (ran.code, ran.out) == (1, "")
    assert re.fullmatch(f"chatshim: .*{cause}.*\n", ran.err)


@pytest.mark.parametrize(("limit", "error"), [("1000TB", ""), ("1MiB", "standard input is larger than")])
def test_a_request_is_read_up_to_any_limit(upstream, tmp_path, limit, error):
    config = tmp_path / "c.yaml"
    config.write_text(f"limits: {{body_bytes: {limit}}}\nmodels: {{m: {{upstream: '{upstream.url}'}}}}")
    ran = chatshim("explain", "-c", config, stdin=PRETTY.encode().ljust(2**20 + 1))
    assert (ran.code, error in ran.err) == (int(bool(error)), True)


def test_a_file_and_messages_together_are_refused(upstream):
    assert "either a request file" in chatshim("explain", upstream.url, "r.json", "--user", "Hi").err


def test_a_server_that_is_not_ready_is_named_as_the_cause(upstream):
    upstream.healthy = False
    ran = chatshim("explain", upstream.url, "--user", "Hi", "--json")
    assert (ran.code, json.loads(ran.out)["error"]["code"]) == (1, "upstream_unavailable")
    assert "still loading" in ran.err


def test_serve_imports_nothing_of_these_commands():
    script = (
        "import sys, chatshim.cli.commands, chatshim.runtime.supervisor, chatshim.server; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {
        "rich",
        "chatshim.diagnostics.local_proxy",
        "chatshim.cli.terminal",
        "chatshim.diagnostics.trials",
    } & {*loaded}
