"""Which changes on disk call for a reload."""

import pytest

from chatshim.errors import ConfigError
from chatshim.runtime.config_source import ConfigSource

CONFIG = "models: {m: {upstream: 'http://a', template: t.jinja}}"
TEMPLATE = "{{ messages[0].content }}"


def publish(folder, version, config=CONFIG, template=TEMPLATE):
    """Update the folder as the kubelet updates a ConfigMap."""
    (folder / version).mkdir()
    for name, text in {"c.yaml": config, "t.jinja": template}.items():
        (folder / version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..new").symlink_to(version)
    (folder / "..new").replace(folder / "..data")


def save_by_renaming(path, text):
    path.with_name("new~").write_text(text)
    path.with_name("new~").replace(path)


def settled(source):
    source.changed()
    return source.changed()


@pytest.fixture
def source(tmp_path):
    publish(tmp_path, "..1")
    source = ConfigSource(None, tmp_path)
    source.load()
    assert not settled(source)
    return source


EDITS = {
    "config written": lambda folder: (folder / "c.yaml").write_text(CONFIG + "\n"),
    "template written": lambda folder: (folder / "t.jinja").write_text(TEMPLATE + "!"),
    "config renamed over": lambda folder: save_by_renaming(folder / "c.yaml", CONFIG),
    "template renamed over": lambda folder: save_by_renaming(folder / "t.jinja", TEMPLATE),
    "file added": lambda folder: (folder / "d.yml").write_text("workers: 1"),
    "link swapped": lambda folder: publish(folder, "..2"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_noticed_once_it_has_rested_and_only_once(source, tmp_path, edit):
    EDITS[edit](tmp_path)
    assert [source.changed(), source.changed()] == [False, True]
    source.load()
    assert not settled(source)


def test_other_files_are_ignored(source, tmp_path):
    for name in ("chatshim.log", ".c.yaml.swp"):
        (tmp_path / name).write_text("x")
    assert not settled(source)


def test_a_template_that_is_named_before_it_exists_is_waited_for(source, tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG.replace("t.jinja", "later.jinja"))
    with pytest.raises(ConfigError, match=r"later\.jinja"):
        source.load()
    assert not settled(source)
    (tmp_path / "later.jinja").write_text(TEMPLATE)
    assert settled(source)


def test_a_template_inside_a_model_folder_is_watched(tmp_path):
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    source = ConfigSource("http://a", None, str(tmp_path))
    source.load()
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE + "!")
    assert settled(source)


def test_a_template_is_tried_with_its_variables_and_some_special_tokens(source, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ messages[0].content.split(eos_token)[0] + suffix }}")
    with pytest.raises(ConfigError, match="'suffix' is undefined"):
        source.load()
    (tmp_path / "d.yaml").write_text("models: {m: {template_vars: {suffix: x}}}")
    assert source.load().models["m"].template_files.source.endswith("suffix }}")
