"""Builds a validated `Config`, from YAML files or from a bare URL."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError

from chatshim.config.issues import ConfigIssue, describe
from chatshim.config.names import name_issues
from chatshim.config.schema import Config
from chatshim.config.values import ANY_MODEL, MEMORY
from chatshim.config.yaml_tree import Key, YamlTree, dotted
from chatshim.errors import ConfigError

Check = Callable[[Config], Iterable[ConfigIssue]]
"""Finds the mistakes that only a higher layer can see."""

_KEY_VARIABLE = "CHATSHIM_UPSTREAM_API_KEY"
_MAX_ISSUES_SHOWN = 10


def config_files(path: Path) -> list[Path]:
    """Returns the file itself, or a folder's YAML files. Hidden ones belong to editors or Kubernetes."""
    try:
        entries = sorted(path.iterdir())
    except OSError:
        return [path]
    return [file for file in entries if file.suffix.lower() in (".yaml", ".yml") and file.name[0] != "."]


def load_config(path: str | Path, check: Check = lambda config: ()) -> Config:
    """Reads a YAML file or a folder of them. Raises `ConfigError` with each mistake's file, line and key."""
    files = config_files(Path(path))
    if not files:
        raise ConfigError(f"{path}: this folder has no .yaml or .yml file. Add one, or name a file.")
    settings = YamlTree()
    for file in files:
        settings.add(file)

    def with_absolute_paths(config: Config) -> Config:
        models = dict(config.models)
        for name, model in models.items():
            if place := settings.place(("models", name, "template")):
                template = _absolute_template(model.template, place.file.parent)
                models[name] = model.model_copy(update={"template": template})
        store = config.store
        if store and store != MEMORY and "://" not in store and (place := settings.place(("store",))):
            store = str(_relative_to(place.file.parent, store))
        return config.model_copy(update={"models": models, "store": store})

    try:
        config = with_absolute_paths(Config.model_validate(settings.tree))
        issues = [*name_issues(config), *check(config)]
    except ValidationError as error:
        issues = [describe(details) for details in error.errors()]
    _raise_if_any([f"{settings.place(key) or path}: {dotted(key)}: {message}" for key, message in issues])
    return config


def config_for_url(url: str, template: str | None = None, check: Check = lambda config: ()) -> Config:
    """Returns the config of `chatshim serve URL`, which has one model, named `ANY_MODEL`."""
    model = {
        "upstream": url,
        "template": "auto" if template is None else template,
        "upstream_api_key": os.environ.get(_KEY_VARIABLE) or None,
    }
    origins = {"upstream": "URL", "template": "--template", "upstream_api_key": _KEY_VARIABLE}
    return _one_model(model, check, lambda key: origins[str(key[0])])


def config_without_server(model: Mapping[str, object], check: Check) -> Config:
    """Returns the config of one model with these keys, named `ANY_MODEL`, whose server is never called."""
    if model.get("template") == "auto":
        raise ConfigError("template: auto asks a server. Give a built-in name, a file or hf:ORG/REPO.")
    return _one_model({**model, "upstream": "http://offline.invalid"}, check, dotted)


def overridden(config: Config, options: Mapping[str, object]) -> Config:
    """Returns the config with the top-level keys that the command line has set."""
    try:
        return Config.model_validate({**dict(config), **options})
    except ValidationError as error:
        key, message = describe(error.errors()[0])
        raise ConfigError(f"--{dotted(key).replace('_', '-')}: {message}") from None


def _one_model(model: Mapping[str, object], check: Check, name_of: Callable[[Key], str]) -> Config:
    """Validates a config of one model. `name_of` says how the user knows one of that model's keys."""
    try:
        config = Config.model_validate({"models": {ANY_MODEL: model}})
        issues = list(check(config))
    except ValidationError as error:
        issues = [describe(details) for details in error.errors()]
    _raise_if_any([f"{name_of(key[2:])}: {message}" for key, message in issues])
    return config


def _raise_if_any(issues: list[str]) -> None:
    if len(issues) > _MAX_ISSUES_SHOWN:
        issues = [*issues[:_MAX_ISSUES_SHOWN], f"and {len(issues) - _MAX_ISSUES_SHOWN} more."]
    if issues:
        raise ConfigError("\n".join(issues))


def _absolute_template(template: str, folder: Path) -> str:
    """Makes a template's path absolute. Links are kept, since a ConfigMap is updated by swapping one."""
    if template == "auto" or template.startswith("hf:"):
        return template
    path = _relative_to(folder, template)
    is_path = path.name != template or path.suffix in (".jinja", ".json", ".gguf") or os.path.lexists(path)
    return str(path) if is_path else template


def _relative_to(folder: Path, path: str) -> Path:
    return folder.absolute() / os.path.expanduser(path)  # noqa: PTH111 - Path's own raises for an unknown user
