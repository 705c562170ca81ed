"""The ways in which people write `store`."""

import sys
from pathlib import Path

import pytest

from chatshim.errors import ConfigError
from chatshim.runtime.config_source import ConfigSource


@pytest.fixture
def load(tmp_path):
    def load_with(lines):
        path = tmp_path / "config.yaml"
        path.write_text(f"{lines}\nmodels: {{m: {{upstream: 'http://127.0.0.1:1'}}}}")
        return ConfigSource(None, path).load()

    return load_with


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("", None),
        ("Memory", "memory"),
        ("valkey://127.0.0.1:1/2", "redis://127.0.0.1:1/2"),
        ("state/responses", "{folder}/state/responses"),
        ("~/store.db", "{home}/store.db"),
    ],
)
def test_a_store_is_read_as_it_was_meant(load, tmp_path, written, meant):
    assert load(f"store: {written}").store == (meant and meant.format(folder=tmp_path, home=Path.home()))


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        ("store: false", "write memory"),
        ("store: cache.internal:6379", "write memory"),
        ("store: postgres://:hunter2@127.0.0.1", "write memory"),
        ("store: redis://:hunter2@127.0.0.1:port", "malformed"),
        ("store: redis://:hunter2@127.0.0.1?pasword=1", "malformed"),
        ("store: memory\nworkers: 2", "workers cannot share"),
    ],
)
def test_a_mistake_stops_the_start_and_shows_no_password(load, lines, advice):
    with pytest.raises(ConfigError, match=advice) as refusal:
        load(lines)
    assert "hunter2" not in str(refusal.value)


def test_a_missing_extra_is_named(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "chatshim.store.redis", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[redis\]'"):
        load("store: redis://127.0.0.1:1")
