"""A checked `Config`, from files or from a bare URL."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from pydantic import ValidationError

from chatshim.config.faults import ConfigIssue, describe
from chatshim.config.schema import Config
from chatshim.config.settings import Settings, dotted
from chatshim.config.values import MEMORY
from chatshim.errors import ConfigError

ANY_MODEL = "*"
"""The name of a model that stands for every model that its server lists, each under its own name."""

Check = Callable[[Config], Iterable[ConfigIssue]]
"""Finds the faults that only a higher layer can see."""

_KEY_VARIABLE = "CHATSHIM_UPSTREAM_API_KEY"
_MAX_FAULTS_SHOWN = 10


def config_files(path: Path) -> list[Path]:
    """The file itself, or a folder's YAML files. Hidden ones are editors' locks and Kubernetes' own."""
    try:
        entries = sorted(path.iterdir())
    except OSError:
        return [path]
    return [file for file in entries if file.suffix.lower() in (".yaml", ".yml") and file.name[0] != "."]


def load_config(path: str | Path, check: Check = lambda config: ()) -> Config:
    """Read a YAML file, or a folder of them. Raises `ConfigError` with each fault's file, line and key."""
    files = config_files(Path(path))
    if not files:
        raise ConfigError(f"{path}: this folder has no .yaml or .yml file. Add one, or name a file.")
    settings = Settings()
    for file in files:
        settings.add(file)

    def anchored(config: Config) -> Config:
        models = dict(config.models)
        for name, model in models.items():
            if place := settings.place(("models", name, "template")):
                template = _anchored(model.template, place.file.parent)
                models[name] = model.model_copy(update={"template": template})
        store = config.store
        if store and store != MEMORY and "://" not in store and (place := settings.place(("store",))):
            store = str(_relative_to(place.file.parent, store))
        return config.model_copy(update={"models": models, "store": store})

    try:
        config = anchored(Config.model_validate(settings.tree))
        faults = [*_contested_names(config), *check(config)]
    except ValidationError as error:
        faults = [describe(details) for details in error.errors()]
    _refuse([f"{settings.place(key) or path}: {dotted(key)}: {message}" for key, message in faults])
    return config


def config_for_url(url: str, template: str | None = None, check: Check = lambda config: ()) -> Config:
    """The configuration of `chatshim serve URL`: one model, named `ANY_MODEL`."""
    model = {
        "upstream": url,
        "template": "auto" if template is None else template,
        "upstream_api_key": os.environ.get(_KEY_VARIABLE) or None,
    }
    try:
        config = Config.model_validate({"models": {ANY_MODEL: model}})
        faults = list(check(config))
    except ValidationError as error:
        faults = [describe(details) for details in error.errors()]
    origins = {"upstream": "URL", "template": "--template", "upstream_api_key": _KEY_VARIABLE}
    _refuse([f"{origins[str(key[2])]}: {message}" for key, message in faults])
    return config


def overridden(config: Config, options: Mapping[str, object]) -> Config:
    """`config` with top-level keys as the command line gave them."""
    try:
        return Config.model_validate({**dict(config), **options})
    except ValidationError as error:
        key, message = describe(error.errors()[0])
        raise ConfigError(f"--{dotted(key).replace('_', '-')}: {message}") from None


def _refuse(faults: list[str]) -> None:
    if len(faults) > _MAX_FAULTS_SHOWN:
        faults = [*faults[:_MAX_FAULTS_SHOWN], f"and {len(faults) - _MAX_FAULTS_SHOWN} more."]
    if faults:
        raise ConfigError("\n".join(faults))


def _anchored(template: str, folder: Path) -> str:
    """A template's path, made absolute. Links are kept, since a ConfigMap is updated by swapping one."""
    if template == "auto" or template.startswith("hf:"):
        return template
    path = _relative_to(folder, template)
    is_path = path.name != template or path.suffix in (".jinja", ".json", ".gguf") or os.path.lexists(path)
    return str(path) if is_path else template


def _relative_to(folder: Path, path: str) -> Path:
    return folder.absolute() / os.path.expanduser(path)  # noqa: PTH111 - Path's own raises for an unknown user


def _contested_names(config: Config) -> Iterator[ConfigIssue]:
    owners = {name: name for name in config.models}
    for name, model in config.models.items():
        for alias in model.aliases:
            if (owner := owners.setdefault(alias, name)) != name:
                yield ConfigIssue(
                    ("models", name, "aliases"), f"{alias!r} already names {owner!r}. Remove one."
                )
