"""Mistakes in named keys, overrides and fallbacks stop the start, with a message that says what to do."""

import pytest

from chatshim.errors import ConfigError
from chatshim.runtime.config_source import ConfigSource
from chatshim.runtime.field_slips import intended_field

MODEL = "models:\n  m:\n    upstream: http://a\n"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("{name: a}", "c.yaml:4: api_keys[0].key: missing. A named key needs both"),
        ("{key: hunter2}", "api_keys[0].name: missing"),
        ("{hunter2: alice}", "api_keys[0]: write a named key like"),
        ("{name: a, key: ''}", "would lock nothing"),
        ("{name: a, key: hunter2, admn: true}", "Did you mean 'admin'?"),
        ("{name: a, key: hunter2, in_flight: 0}", "greater than 0"),
        ("{name: a, key: hunter2, models: []}", "api_keys[0].models: it is empty"),
        ("{name: a, key: hunter2, models: null}", "api_keys[0].models: it is empty"),
        ("{name: a, key: hunter2, models: [mm]}", "'mm' is not a name under `models`. Did you mean 'm'?"),
        ("{name: a, key: hunter2}, {name: a, key: other}", "api_keys[1].name: 'a' already names"),
        ("hunter2, {name: a, key: hunter2}", "api_keys[1].key: another entry has the same key"),
    ],
)
def test_a_mistake_in_a_named_key_is_reported_without_the_key(load, keys, message):
    with pytest.raises(ConfigError) as caught:
        load(f"{MODEL}api_keys: [{keys}]")
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_named_and_plain_keys_load_together_and_stay_out_of_a_repr(load):
    config = load(f"{MODEL}api_keys: [old, {{name: a, key: hunter2, models: m, admin: true}}]")
    assert (config.client_keys, config.api_keys[1].models) == (["old", "hunter2"], ["m"])
    assert "hunter2" not in repr(config.api_keys)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("defaults: {max_tokns: 5}", "c.yaml:4: models.m.defaults.max_tokns: unknown request field. Did you"),
        ("defaults: {temprature: 1}", "'temperature'?"),
        ("defaults: {tempearture: 1}", "'temperature'?"),
        ("overrides: {maxTokens: 5}", "'max_tokens'?"),
        ("overrides: {top_pp: 1}", "'top_p'?"),
        ("overrides: {cache_promt: true}", "'cache_prompt'?"),
        ("overrides: {tool_choise: none}", "'tool_choice'?"),
        ("overrides: {top_p: 5}", "overrides.top_p: a request with 5 is refused"),
        ("overrides: {stream: true}", "for each client to send"),
        ("overrides: {instructions: Hi}", "Use the model's own `system_prompt`"),
        ("overrides: {chat_template_kwargs: 1}", "takes indented"),
        ("max_output_tokens: 0", "greater than 0"),
        ("fallback: [mm]", "models.m.fallback: 'mm' is not a name under `models`"),
        ("fallback: m", "cycle: m -> m"),
        (
            "fallback: b\n  b: {upstream: 'http://b', fallback: c}\n  c: {upstream: 'http://c', fallback: m}",
            "m -> b",
        ),
    ],
)
def test_a_mistake_in_a_models_policy_stops_the_start(tmp_path, settings, message):
    (path := tmp_path / "c.yaml").write_text(f"{MODEL}    {settings}")
    with pytest.raises(ConfigError) as caught:
        ConfigSource(None, path).load()
    assert message in str(caught.value)


def test_other_fields_are_no_slips():
    real = ["top_a", "min_keep", "n_keep", "dry_base", "reasoning_format", "tfs_z", "my_servers_own", "store"]
    assert not any(map(intended_field, real))
