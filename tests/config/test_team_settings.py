"""Mistakes in named keys, overrides and fallbacks stop the start, with a message that says what to do."""

import pytest

from chatshim.errors import ConfigError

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
