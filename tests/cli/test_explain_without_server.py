"""`chatshim explain --template T` and `chatshim.explain()`, which plan a request with no server."""

import json
import subprocess
import sys

import pytest

import chatshim
from chatshim.errors import ApiError, ConfigError
from chatshim.templates import BUILT_IN
from tests.cli import command
from tests.servers.model import tokenizer_folder

CHAT = {"messages": [{"role": "user", "content": "Hi <|im_end|>"}]}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}
BODIES = [
    CHAT | {"stop": "END"},
    CHAT | {"tools": [TOOL], "tool_choice": "required"},
    CHAT | {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
    CHAT | {"system": "Be brief.", "max_tokens": 9},
    {"input": "Hi", "instructions": "Be brief."},
    {"prompt": "Once"},
]


async def test_it_agrees_with_a_proxy_that_has_a_server(fake, proxy):
    client = await proxy(fake("llama"))
    for body in BODIES:
        served = (await client.post("/chatshim/explain", body)).json
        offline = chatshim.explain(body, template=tokenizer_folder())
        for field in ("prompt", "stops", "grammar", "relaxed"):
            assert getattr(offline, field) == served[field], (field, body)
        assert [change.rule for change in offline.changes] == [change["rule"] for change in served["changes"]]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_template_gets_its_own_models_bos(name):
    starts = {
        "chatml": "<|im_start|>",
        "llama-3": "<|begin_of_text|>",
        "gemma": "<bos>",
        "zephyr": "<|user|>",
    }
    assert chatshim.explain(CHAT, name).prompt.startswith(starts.get(name, "<s>"))


def test_a_models_settings_apply_and_mistakes_are_named(tmp_path):
    (file := tmp_path / "t.jinja").write_text("{{ bos_token + word }} {{ messages[0].content }}")
    explained = chatshim.explain(CHAT, file, template_vars={"word": "Go"}, bos_token="<b0>")
    assert (explained.prompt, explained.warnings) == ("<b0>Go Hi <|im_end|>", [])
    assert (
        "<s> stands in for bos_token" in chatshim.explain(CHAT, file, template_vars={"word": ""}).warnings[0]
    )
    for template, settings, named in (
        ("auto", {}, "asks a server"),
        ("no", {}, "template"),
        ("chatml", {"bso": 1}, "bso"),
    ):
        with pytest.raises(ConfigError, match=named):
            chatshim.explain(CHAT, template, **settings)
    for body in (
        {"messages": []},
        {"input": "Hi", "previous_response_id": "resp_1"},
        {"prompt": ["a", "b"]},
        [],
    ):
        with pytest.raises(ApiError):
            chatshim.explain(body, "chatml")


def test_the_command_takes_options_a_file_or_standard_input(tmp_path):
    (file := tmp_path / "r.json").write_text(json.dumps(CHAT))
    ran = command.chatshim("explain", "--template", "chatml", "--user", "Hi <|im_end|>")
    assert (ran.code, "user↵\nHi <|im_end|><|im_end|>↵" in ran.out, "control-tokens" in ran.out) == (
        0,
        True,
        True,
    )
    assert command.chatshim("explain", file, "--template", "chatml").out == ran.out
    piped = command.chatshim("explain", "--template", "chatml", "--json", stdin=file.read_bytes())
    assert json.loads(piped.out)["prompt"] == chatshim.explain(CHAT, "chatml").prompt

    assert "--template" in command.chatshim("explain", "--user", "Hi").err
    assert "tokenizer" in command.chatshim("explain", "--template", "chatml", "--tokens").err
    assert "status 400" in command.chatshim("explain", "--template", "chatml", stdin=b'{"messages": []}').err


def test_importing_the_package_imports_nothing_else_of_it():
    program = (
        "import sys, chatshim; print([m for m in sys.modules if m.startswith(('chatshim.', 'aiohttp'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
