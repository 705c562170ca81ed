"""Finds the served models by name or alias, and lists them."""

import asyncio
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from chatshim.backends.http.client import Json, Transport
from chatshim.backends.model_list import count_models, find_entry
from chatshim.config import ANY_MODEL, ModelConfig
from chatshim.errors import ApiError
from chatshim.routing.model import Model

LONGEST_NAME = 1024
ALL_MODELS = [ANY_MODEL]
"""The list of names that allows every model."""


def is_allowed(name: str, allowed: Collection[str]) -> bool:
    """Whether a key's list of models covers the model that has this public name."""
    return ANY_MODEL in allowed or name in allowed


class Catalog:
    """All served models. `ANY_MODEL` stands for every model that its server lists, under its own name."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._configured: dict[str, Model] = {}
        self._discovered: dict[str, Model] = {}
        self._template_versions: dict[str, object] = {}

    def load(self, configs: dict[str, ModelConfig]) -> None:
        """Applies a config. A model whose settings and template files are unchanged keeps its profile."""
        before = self.models
        versions = {name: _template_version(config.template) for name, config in configs.items()}
        kept = {
            name: model
            for name, model in self._configured.items()
            if model.config == configs.get(name) and self._template_versions[name] == versions[name]
        }
        self._configured = {
            name: kept.get(name) or Model(name, config, self._transport) for name, config in configs.items()
        }
        self._template_versions = versions
        if ANY_MODEL not in kept:
            self._discovered = {}
        for model in set(before) - set(self.models):
            model.retire()

    def close(self) -> None:
        for model in self.models:
            model.close()

    @property
    def models(self) -> list[Model]:
        return [*self._configured.values(), *self._discovered.values()]

    @property
    def configured(self) -> list[Model]:
        return list(self._configured.values())

    @property
    def first(self) -> Model:
        return next(iter(self._configured.values()))

    async def find(self, name: str, allowed: Collection[str] = ALL_MODELS) -> Model:
        """Returns the named model, or the first for no name. One that is not `allowed` seems not to exist."""
        if not name and ANY_MODEL in allowed:
            return self.first
        name = name or next((own for own in self._configured if own in allowed), next(iter(allowed)))
        if (model := await self._resolve(name)) and is_allowed(model.public_name, allowed):
            return model
        known = ", ".join(entry["id"] for entry in await self.model_entries(allowed=allowed))
        message = f"The model {name[:LONGEST_NAME]!r} does not exist. The models here are: {known}."
        raise ApiError(404, message, code="model_not_found", param="model")

    async def _resolve(self, name: str) -> Model | None:
        configured = self._configured
        if name in configured:
            return configured[name]
        alone = len(configured) == 1
        if (model := configured.get(ANY_MODEL)) and count_models(entries := await _listed(model)) > 1:
            if entry := find_entry(entries, name):
                return self._discover(model, entry["id"])
            alone = False
        if alone:
            return self.first
        short = name[:LONGEST_NAME]
        matches = [
            ((alias != name, alias == "*"), model)
            for model in configured.values()
            for alias in model.config.aliases
            if alias == name or fnmatchcase(short, alias)
        ]
        return min(matches, key=lambda match: match[0])[1] if matches else None

    def fallbacks(self, model: Model) -> list[Model]:
        """Returns the models to try after this one: its own list, then their lists, with none twice."""
        chain = [model]
        for each in chain:
            for name in each.config.fallback:
                if (other := self._configured.get(name)) and other not in chain:
                    chain.append(other)
        return chain[1:]

    async def model_entries(
        self, models: Collection[Model] = (), allowed: Collection[str] = ALL_MODELS
    ) -> list[Json]:
        """Returns the `allowed` entries of `/v1/models`, for the given configured models or else for all."""
        entries, models = [], models or self.configured
        await asyncio.gather(*(model.settle() for model in models))
        for model in models:
            if model.name == ANY_MODEL:
                entries += [entry for entry in await _listed(model) if is_allowed(entry["id"], allowed)]
                continue
            if not is_allowed(model.name, allowed):
                continue
            own = next((replica.backend.model_entry for replica in model.replicas if replica.backend), {})
            aliases = [alias for alias in model.config.aliases if not set(alias) & set("*?[")]
            entries += [own | {"id": each} for each in (model.name, *aliases)]
        return [{"object": "model", "created": 0, "owned_by": "chatshim", **entry} for entry in entries]

    def _discover(self, parent: Model, name: str) -> Model:
        if name == parent.public_name:
            return parent
        if name not in self._discovered:
            listed = {entry["id"] for replica in parent.replicas for entry in replica.model_entries}
            for gone in self._discovered.keys() - listed:
                self._discovered.pop(gone).retire()
            config = parent.config.model_copy(update={"upstream_model": name})
            self._discovered[name] = Model(name, config, self._transport)
        return self._discovered[name]


async def _listed(model: Model) -> list[Json]:
    if not any(replica.model_entries for replica in model.replicas):
        await asyncio.wait([replica.check() for replica in model.replicas])
    for replica in model.replicas:
        if replica.model_entries:
            return replica.model_entries
    raise model.unavailable()


def _template_version(template: str) -> object:
    """Returns a value that changes when a template file does, or any file beside a model's own."""
    path = Path(template)
    try:
        files = [*path.iterdir(), *path.glob("*/*.jinja")] if path.is_dir() else [path]
        if path.name == "tokenizer_config.json":
            files += path.parent.glob("*.jinja")
        return [(file, (stat := file.stat()).st_mtime_ns, stat.st_size, stat.st_ino) for file in files]
    except OSError:
        return None
