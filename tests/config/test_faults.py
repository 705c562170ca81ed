"""A bad config is refused with its place and what to do."""

import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from chatshim.config import config_for_url, load_config
from chatshim.config.issues import SECTIONS
from chatshim.errors import ConfigError

MODEL = "models:\n  m:\n    upstream: http://a:1\n"
UPSTREAM = "models:\n  m:\n    upstream: "
DOUBLING = "k0: &k0 [x, x]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(40))
MERGING = "".join(f"- &k{n + 1} {{<<: [*k{n}, *k{n}]}}\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MODEL + "    tempalte: x", "c.yaml:4: models.m.tempalte: unknown key. Did you mean 'template'?"),
        (MODEL + "    json: {retry: 1}", "models.m.json.retry: unknown key. Did you mean 'retries'?"),
        (MODEL + "    zzz: 1", "Choose from: upstream, backend"),
        (MODEL + "tempalte:", "c.yaml:4: tempalte: unknown key"),
        (MODEL + "bos: auto", "bos: unknown key. It belongs under `models.NAME`"),
        (MODEL + "    \xa0bos: auto", "invisible character"),
        (MODEL + "    bos: no", "c.yaml:4: models.m.bos: 'no' is not a choice. Choose from: auto, template"),
        (MODEL + "    backend: llamacpp", "Did you mean 'llama.cpp'?"),
        (MODEL + "    json: true", "models.m.json: expected indented `key: value` lines"),
        (MODEL + "    json: {describe: maybe}", "expected true or false"),
        (MODEL + "    eos_token: [EOS]", "in quotes"),
        (MODEL + "    fim_format: '{prefix}'", "{prefix} and {suffix}"),
        (MODEL + "    template: '{{ messages }}'", "Save it in a .jinja file"),
        (MODEL + "    template: {{ messages }}", "needs quotes"),
        (MODEL + "    defaults: {stream: true}", "'stream' is for each client"),
        (MODEL + "    defaults: {temperature: 0,7}", "c.yaml:4: models.m.defaults: an entry inside { } has"),
        (MODEL + "    template_vars: {enable_thinking:false}", "Put a space after each colon"),
        (MODEL + "    template_vars: {key=hunter2}", "has no value"),
        (MODEL + "    temperature: 0.7", "belongs under `models.NAME.defaults`"),
        ("models:\n  upstream: http://a", "c.yaml:2: models.upstream: each model needs a name"),
        ("models:\n  - upstream: http://a", "c.yaml:1: models: each model needs a name"),
        (MODEL + "    aliases: [*]", "quote a value"),
        (MODEL + "    aliases: gpt-4, gpt-4o", "in brackets"),
        (MODEL + "api_keys: sk-one, sk-two", "in brackets"),
        (MODEL + "    aliases: [“gpt*”]", "typographic"),
        (MODEL + "    aliases: [x]\n  n: {upstream: 'http://b', aliases: x}", "'x' already names 'm'"),
        (MODEL + "    upstream: http://b", "c.yaml:4: models.m.upstream: already set at"),
        (MODEL + "models: {n: {}}", "c.yaml:4: models: already set at"),
        (MODEL + "  forgotten:", "c.yaml:4: models.forgotten: it is empty"),
        (MODEL + "  n: {bos: auto}", "c.yaml:4: models.n.upstream: missing. Add `upstream: "),
        (MODEL + "workers: 0", "workers: it must be greater than 0, not 0"),
        (MODEL + "workers: two", "expected a whole number"),
        (MODEL + "listen: 70000", "port up to 65535"),
        (MODEL + "listen: localhost", "not HOST:PORT"),
        (MODEL + "limits: {body_bytes: lots}", "64MiB"),
        (MODEL + "limits: {body_bytes: 0}", "greater than 0"),
        (MODEL + "limits: {idle_seconds: inf}", "expected a number"),
        (MODEL + "api_keys:", "c.yaml:4: api_keys: it is empty"),
        (MODEL + "api_keys:\n  -", "api_keys[0]: it is empty"),
        (MODEL + "api_keys: ['${EMPTY}']", "would lock nothing"),
        (MODEL + "api_keys: [$KEY]", "Write it as ${NAME}"),
        (MODEL + "api_keys: [hunter2é]", "printable ASCII"),
        (MODEL + "api_keys: {hunter2: x}", "expected a value or a list"),
        (MODEL + "api_keys: [hunter2", "not valid YAML"),
        (MODEL + "api_keys: !hunter2", "tags are not read"),
        (MODEL + "api_keys: ['${CHATSHIM_UNSET}']", "CHATSHIM_UNSET is not set"),
        (MODEL + "api_keys: ['${ KEY }']", "write ${NAME}"),
        (MODEL + "    upstream_api_key: ${EMPTY}", "would lock nothing"),
        (UPSTREAM + "localhost:8080", "must start with http://"),
        (UPSTREAM + "ftp://a", "must start with http://"),
        (UPSTREAM + "http://me:hunter2@a", "upstream_api_key"),
        (UPSTREAM + "http://me:hunter2/x@a", "malformed"),
        (UPSTREAM + "http://a?key=hunter2", "upstream_api_key"),
        (UPSTREAM + "http://a/ http://b/", "Replicas go in a list"),
        (UPSTREAM + "http://a/, http://b/", "in brackets"),
        (UPSTREAM + "http://", "not the URL of one server"),
        (UPSTREAM + "[]", "it is empty"),
        (UPSTREAM + "[http://a, http://a/v1]", "listed twice"),
        ("models:\n\tm: {}", "c.yaml:2:1: not valid YAML"),
        ("models: {}", "it is empty"),
        ("", "c.yaml: models: missing"),
        ("- a", "expected `key: value` lines"),
        ("modèles: 1".encode("cp1252"), "Save it as UTF-8"),
        (MODEL.encode("utf-16-le"), "Save it as UTF-8"),
        ("a: &a [*a]", "refer to itself"),
        ("a: &a {<<: *a}", "refer to itself"),
        pytest.param(DOUBLING, "too large", id="doubling anchors"),
        pytest.param("a:\n- &k0 {}\n" + MERGING, "too large", id="doubling merges"),
        pytest.param("a: " + "[" * 100 + "]" * 100, "too deep", id="deep"),
        pytest.param("#" * (5 << 20), "over 4 MiB", id="huge"),
    ],
)
def test_the_message_names_the_cause_and_no_secret(load, monkeypatch, content, message):
    monkeypatch.setenv("EMPTY", "")
    with pytest.raises(ConfigError) as caught:
        load(content)
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_key_set_in_two_files_names_both(tmp_path):
    for name in ("a.yaml", "b.yaml"):
        (tmp_path / name).write_text(MODEL)
    with pytest.raises(ConfigError, match=r"b\.yaml:3: models\.m\.upstream: already set at .*a\.yaml:3"):
        load_config(tmp_path)


def test_every_fault_is_listed(load):
    with pytest.raises(ConfigError, match=r"(?s)workers.*\n.*models\.m\.bos"):
        load(f"workers: x\n{MODEL}    bos: x")


@pytest.mark.parametrize(("name", "message"), [("absent.yaml", "No such file"), (".", "no .yaml or .yml")])
def test_nothing_to_read(tmp_path, name, message):
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / name)


def test_a_bad_bare_url_is_not_echoed():
    with pytest.raises(ConfigError, match=r"^URL: (?!.*hunter2).*CHATSHIM_UPSTREAM_API_KEY"):
        config_for_url("http://me:hunter2@a")


KEYS = st.sampled_from([key for section in SECTIONS.values() for key in section.names()])
VALUES = st.recursive(
    st.sampled_from(["", "0", "x", "nan", "1e999", "~x/y", '"\\0"', "'${'", "9" * 5000, "http://["]),
    lambda inner: inner.map("[{}]".format) | st.builds("{{{}: {} }}".format, KEYS, inner),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=500, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(["", "  ", "    ", "limits:\n  ", "    json:\n      "]), KEYS, VALUES)
def test_any_value_under_any_key_loads_or_is_a_config_error(load, indent, key, value):
    with contextlib.suppress(ConfigError):
        assert load(f"{MODEL}{indent}{key}: {value}").models["m"].upstream == ["http://a:1"]
