"""The shipped configs, the manual and the editors' schema agree with the code."""

import re

import jsonschema_rs
import pytest
import yaml

from chatshim.config import editor_schema, load_config
from chatshim.errors import ConfigError
from chatshim.runtime.config_source import ConfigSource
from tests.config.reference import MANUAL, ROOT, generated

TEAM = ROOT / "config/team.yaml"
EXAMPLES = sorted({*(ROOT / "config").glob("*.yaml")} - {TEAM})
EDITOR = jsonschema_rs.validator_for(editor_schema())


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_passes_the_checks_of_a_start_and_of_an_editor(path):
    assert len(ConfigSource(None, path).load().models) == 1
    EDITOR.validate(yaml.safe_load(path.read_bytes()))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_settings_offered_in_comments_are_valid(path, load, monkeypatch):
    monkeypatch.setenv("CHAT_KEY", "k")
    active = path.read_text(encoding="utf-8")
    for key, value in re.findall(r"#   (\w+): (.*)", active):
        others = re.sub(rf"(?m)^    {key}: .*", "", active)
        assert load(f"{others}    {key}: {value}") != load_config(path)


def test_the_examples_load_together_each_on_its_own_server(tmp_path):
    for path in EXAMPLES:
        (tmp_path / path.name).symlink_to(path)
    models = load_config(tmp_path).models.values()
    assert len({model.upstream[0] for model in models}) == len(EXAMPLES) == 8


def test_the_teams_example_starts_only_with_keys_of_the_operators_own(monkeypatch):
    with pytest.raises(ConfigError, match="OPS_KEY is not set"):
        load_config(TEAM)
    for name in ("OPS_KEY", "ALICE_KEY", "BOT_KEY"):
        monkeypatch.setenv(name, name.lower())
    assert len(ConfigSource(None, TEAM).load().models) == 4
    EDITOR.validate(yaml.safe_load(TEAM.read_bytes()))


def test_the_reference_and_the_schema_file_are_current():
    for path, text in generated().items():
        assert path.read_text(encoding="utf-8") == text, "run: python -m tests.config.reference"


def test_the_manuals_example_loads(load, monkeypatch):
    monkeypatch.setenv("CHATSHIM_KEY", "k")
    [example] = re.findall(r"(?s)```yaml\n(.*?)```", MANUAL.read_text(encoding="utf-8"))
    assert load(example).api_keys == ["k"]
    EDITOR.validate(yaml.safe_load(example))


def test_the_manuals_error_is_the_real_one(load, tmp_path):
    with pytest.raises(ConfigError) as caught:
        load("models:\n  llama:\n    upstream: http://a\n    tempalte: x")
    assert str(caught.value).replace(f"{tmp_path}/c.", "models.") in MANUAL.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("listen: 8090", True),
        ("workers: ${N}", True),
        ("api_keys: k", True),
        ("limits: {body_bytes: 1MiB}", True),
        ("workers: 0", False),
        ("worker: 1", False),
        ("models: {m: {bos: sometimes}}", False),
        ("models: {m: {json: {retry: 1}}}", False),
    ],
)
def test_the_editors_schema_judges_as_the_loader_does(text, valid):
    assert EDITOR.is_valid(yaml.safe_load(text)) == valid
