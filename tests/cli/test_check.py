import re
from pathlib import Path

import pytest
import yaml

from tests.cli.command import chatshim
from tests.servers.fake_llama import FakeLlama
from tests.servers.proxy import config_for
from tests.servers.script import Answer, Error

MANUAL = Path(__file__).parents[2] / "docs/inspecting.md"
DOCUMENT = '{"zq": "xj"}'
NO_SYSTEM = "{% for m in messages if m.role != 'system' %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"


def table(out):
    """By trial: the server alone, and through chatshim."""
    rows = (re.split(r"\s{2,}", line.strip()) for line in out.splitlines() if re.search("  [✓✗-] ", line))
    return {label: tuple(cells) for label, *cells in rows}


@pytest.fixture
def check(tmp_path):
    def run(upstream=None, *flags, **keys):
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config_for(upstream, **keys)))
        return chatshim("check", "--config", tmp_path / "c.yaml", *flags)

    return run


@pytest.fixture
def obedient(fake):
    """A fake whose model always keeps to the trials' schema."""

    def start(kind="llama", **options):
        server = fake(kind, **options)
        server.default = [DOCUMENT]
        return server

    return start


def test_through_chatshim_every_real_server_passes(any_server):
    ran = chatshim("check", any_server.url)
    assert (ran.code, ran.err) == (0, ""), ran.out
    assert [ours[0] for _, ours in table(ran.out).values()] == ["✓"] * 6
    assert table(ran.out)["Control token in a message"][0] == "✗ obeyed as a token"


def test_the_manuals_example_is_the_real_output(llama_bos):
    shown = re.search(r"\$ chatshim check (\S+)\n(.*?)```", MANUAL.read_text("utf-8"), re.S)
    assert chatshim("check", llama_bos.url).out == shown[2].replace(shown[1], llama_bos.url)


@pytest.mark.parametrize(
    ("options", "keys", "trial", "cells"),
    [
        ({"add_bos": True}, {}, "Prompt that starts with BOS", ("✗ two BOS", "✓ one BOS")),
        ({}, {"bos": "never"}, "Prompt that starts with BOS", ("✗ one BOS", "✓ no BOS")),
        ({}, {}, "Empty prompt", ("✗ an empty 200", "✓ starts a document")),
        ({}, {"empty_prompt": "reject"}, "Empty prompt", ("✗ an empty 200", "- refused (empty_prompt)")),
        ({"template": NO_SYSTEM}, {}, "System message", ("✗ dropped", "✓ reaches the model")),
        ({}, {"control_tokens": "parse"}, "Control token in a message", ("- obeyed as a token",) * 2),
        ({}, {"prompts_as": "chat"}, "Prompt that starts with BOS", None),
    ],
)
def test_what_the_server_gets_wrong_alone_is_no_fault(obedient, check, options, keys, trial, cells):
    ran = check(obedient(**options), **keys)
    assert (ran.code, table(ran.out).get(trial)) == (0, cells), ran.out


def test_the_requests_are_few_and_tiny(obedient, check):
    check(server := obedient())
    assert len(server.generations) <= 17
    assert max(generation.max_tokens for generation in server.generations) <= 16


def test_a_schema_that_does_not_hold_through_chatshim_is_a_fault(fake, check):
    ran = check(fake("llama"))
    assert ran.code == 1
    assert table(ran.out)["JSON schema in a chat"] == ("✗ ignored", "✗ refused")
    assert "JSON schema in a chat: The model's reply failed validation" in ran.out


@pytest.mark.parametrize(
    ("kind", "options", "keys", "code", "message", "line"),
    [
        ("llama", {"api_key": "k"}, {}, 1, "needs a key", "upstream_api_key: "),
        ("vllm", {"model": "a"}, {"upstream_model": "b"}, 1, "Set upstream_model", "upstream_model: a"),
        ("tgi", {"add_bos": True}, {"bos": "never"}, 1, "bos is never", "bos: auto"),
        ("llama", {}, {"template": "llama-3"}, 0, "vocabulary has no token", "template: "),
        ("vllm", {"template": None}, {"chats_as": "chat"}, 0, "no chat template", "template: "),
    ],
)
def test_a_problem_comes_with_its_config_line(obedient, check, kind, options, keys, code, message, line):
    ran = check(obedient(kind, **options), **keys)
    assert ran.code == code, ran.out
    assert re.search(f"{message}.*\n  config +{line}", ran.out), ran.out


def test_a_replica_that_is_down_is_a_fault_and_the_other_is_still_tried(obedient, check):
    with FakeLlama() as gone:
        url = gone.url
    ran = check([obedient(), url])
    assert (ran.code, len(table(ran.out))) == (1, 6)
    assert re.search(f"fault +{url}: .*cannot be reached.*\n  config +upstream: ", ran.out)


def test_each_model_is_checked_unless_one_is_named(obedient, check):
    up, down = obedient(), obedient()
    down.healthy = False
    config = {"models": {"up": {"upstream": up.url}, "down": {"upstream": down.url}}}
    both, one, unknown = (check(None, *flags, config=config) for flags in ([], ["-m", "up"], ["-m", "x"]))
    assert (both.code, re.findall("^Model (.*)", both.out, re.M)) == (1, ["down", "up"])
    assert (one.code, re.findall("^Model (.*)", one.out, re.M)) == (0, ["up"])
    assert (unknown.code, "down, up" in unknown.err) == (1, True)


def test_a_model_that_generates_nothing_is_only_a_warning(fake, check):
    server = fake("llama")
    server.routes["/v1/completions"] = Answer(501, {"error": {"message": "Embeddings only."}})
    ran = check(server)
    assert (ran.code, "generates no text" in ran.out) == (0, True)


def test_a_servers_words_are_printed_as_text(fake, check):
    server = fake("llama", model="[bold]m\x1b[2J")
    server.default = [Error("[/red] \x1b]0;title\x07")]
    ran = chatshim("check", server.url)
    assert ran.code == 1
    assert r"[bold]m\x1b[2J" in ran.out
    assert r"[/red] \x1b]0;title\x07" in ran.out


def test_a_bad_config_is_a_fault(upstream, check):
    ran = check(upstream, templat="chatml")
    assert (ran.code, "template" in ran.err) == (1, True)
