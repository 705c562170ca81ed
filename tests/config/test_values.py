"""What a file means, as people type and save it."""

import pytest

from chatshim.config import ANY_MODEL, config_for_url, load_config, overridden, split_address

MODEL = "models:\n  m:\n    upstream: http://a:1\n"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("http://a:1/", ["http://a:1"]),
        ("http://a:1/v1", ["http://a:1"]),
        ("HTTPS://Host/Llm/v1/", ["https://host/Llm"]),
        ("http://a/v1/chat/completions", ["http://a"]),
        ("http://a/v1/llm", ["http://a/v1/llm"]),
        ("http://a/llmv1", ["http://a/llmv1"]),
        ("http://a:1/#/chat/7", ["http://a:1"]),
        ("http://v1", ["http://v1"]),
        ("http://[::1]:8080", ["http://[::1]:8080"]),
        ("http://my_server:1", ["http://my_server:1"]),
        ("[http://a:1/v1, http://b:1]", ["http://a:1", "http://b:1"]),
    ],
)
def test_upstreams_are_normalised(load, typed, meant):
    assert load(f"models:\n  m:\n    upstream: {typed}").models["m"].upstream == meant


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("8090", ("127.0.0.1", 8090)),
        (":8090", ("127.0.0.1", 8090)),
        ("0.0.0.0:59", ("0.0.0.0", 59)),
        ("'[::]:1'", ("::", 1)),
        ("http://localhost:9/", ("localhost", 9)),
    ],
)
def test_listen_is_on_loopback_unless_it_names_a_host(load, typed, address):
    assert split_address(load(f"listen: {typed}\n{MODEL}").listen) == address


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encoding_and_line_ends_change_nothing(load, encoding, line_end):
    text = (
        "models:\n  modèle:\n    upstream:\thttp://a:1\t\n    fim_format: |\n      {prefix}\n      {suffix}\n"
    )
    model = load(text.replace("\n", line_end).encode(encoding)).models["modèle"]
    assert (model.upstream, model.fim_format) == (["http://a:1"], "{prefix}\n{suffix}\n")


@pytest.mark.parametrize("word", ["3.10", "007", "1e3", "no", "2024-01-01", "12:30"])
def test_names_and_keys_stay_as_typed(load, word):
    config = load(f"api_keys: {word}\nmodels:\n  {word}:\n    upstream: http://a\n    aliases:\n    - {word}")
    assert config.api_keys == config.models[word].aliases == [word]


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("no", False),
        ("True", True),
        ("'no'", "no"),
        ("1e-3", 0.001),
        ("-4", -4),
        ("007", "007"),
        ("2024-07-26", "2024-07-26"),
        ("null", None),
        ("{13: -100}", {"13": -100}),
        ('["${SWITCH}", "is ${SWITCH}"]', [False, "is false"]),
    ],
)
def test_free_form_values_take_json_types(load, monkeypatch, typed, value):
    monkeypatch.setenv("SWITCH", "false")
    found = load(f"{MODEL}    template_vars:\n      x: {typed}").models["m"].template_vars["x"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("${WORD}", "a: [b] # ${C}"),
        ("<${EMPTY}>", "<>"),
        ("${EMPTY:-x}", "x"),
        ("${CHATSHIM_UNSET:-http://x:1}", "http://x:1"),
        ("$${WORD} $5", "${WORD} $5"),
        ("x # ${CHATSHIM_UNSET}", "x"),
    ],
)
def test_variables_are_read_once_and_as_text(load, monkeypatch, typed, value):
    monkeypatch.setenv("WORD", "a: [b] # ${C}")
    monkeypatch.setenv("EMPTY", "")
    assert load(f"{MODEL}    bos_token: {typed}").models["m"].bos_token == value


def test_typed_keys_can_come_from_variables(load, monkeypatch):
    monkeypatch.setenv("N", "3")
    monkeypatch.setenv("KEY", "hunter2\n")
    config = load("workers: ${N}\napi_keys: ${KEY}\nlimits:\n  body_bytes: ${N}MiB\n" + MODEL)
    assert (config.workers, config.api_keys, config.limits.body_bytes) == (3, ["hunter2"], 3 << 20)


def test_a_key_with_no_value_keeps_its_default(load):
    assert load(f"limits:\n{MODEL}    aliases:\n    template: ~\n    defaults: {{seed: }}") == load(MODEL)


def test_anchors_share_settings(load):
    config = load("models:\n  a: &a {upstream: 'http://a', bos: never}\n  b: {upstream: 'http://b', <<: *a}")
    assert (config.models["b"].upstream, config.models["b"].bos) == (["http://b"], "never")


def test_a_folder_merges_its_visible_yaml_files(tmp_path):
    (tmp_path / "a.yaml").write_text(f"limits: {{choices: 2}}\n{MODEL}")
    (tmp_path / "b.YML").write_text("limits: {nesting: 9}\n---\nmodels: {n: {upstream: 'http://b'}}\n---\n")
    (tmp_path / "empty.yaml").write_text("# nothing yet\n")
    for ignored in (".#a.yaml", "a.yaml~", "notes.txt"):
        (tmp_path / ignored).write_text("{")
    config = load_config(tmp_path)
    assert (list(config.models), config.limits.choices, config.limits.nesting) == (["m", "n"], 2, 9)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("t.jinja", "{}/t.jinja"),
        ("../t", "{}/../t"),
        ("weights", "{}/weights"),
        ("~/t.jinja", "/home/someone/t.jinja"),
        ("/t.jinja", "/t.jinja"),
        ("llama-2", "llama-2"),
        ("hf:org/repo@v1", "hf:org/repo@v1"),
    ],
)
def test_template_paths_start_at_the_file(load, tmp_path, monkeypatch, typed, meant):
    monkeypatch.setenv("HOME", "/home/someone")
    (tmp_path / "weights").mkdir()
    assert load(f"{MODEL}    template: {typed}").models["m"].template == meant.format(tmp_path)


@pytest.mark.parametrize(("variable", "key"), [("hunter2", "hunter2"), ("", None)])
def test_a_bare_url_takes_its_key_from_the_environment(monkeypatch, variable, key):
    monkeypatch.setenv("CHATSHIM_UPSTREAM_API_KEY", variable)
    model = config_for_url("http://a:1/v1", "llama-2").models[ANY_MODEL]
    assert (model.upstream, model.template, model.upstream_api_key) == (["http://a:1"], "llama-2", key)


def test_options_override_only_their_own_keys(load):
    config = load(f"listen: 1\nworkers: 2\n{MODEL}")
    assert overridden(config, {"listen": "3"}) == load(f"listen: 3\nworkers: 2\n{MODEL}")


def test_a_printed_config_shows_no_key(load):
    assert "hunter2" not in repr(load(f"api_keys: hunter2\n{MODEL}    upstream_api_key: hunter2"))
