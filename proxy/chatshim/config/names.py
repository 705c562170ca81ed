"""Checks the names by which one part of a config refers to another: aliases, keys and fallbacks."""

import graphlib
from collections.abc import Iterator

from chatshim.config.issues import ConfigIssue, suggestion
from chatshim.config.schema import Config, NamedKey
from chatshim.config.values import ANY_MODEL


def name_issues(config: Config) -> list[ConfigIssue]:
    """Returns an issue for each name that is ambiguous, refers to nothing, or leads back to itself."""
    return [*_duplicate_aliases(config), *_key_issues(config), *_fallback_issues(config)]


def _duplicate_aliases(config: Config) -> Iterator[ConfigIssue]:
    owners = {name: name for name in config.models}
    for name, model in config.models.items():
        for alias in model.aliases:
            if (owner := owners.setdefault(alias, name)) != name:
                message = f"{alias!r} already names {owner!r}. Remove one."
                yield ConfigIssue(("models", name, "aliases"), message)


def _key_issues(config: Config) -> Iterator[ConfigIssue]:
    names, keys = set(), config.client_keys
    for index, entry in enumerate(config.api_keys):
        if not isinstance(entry, NamedKey):
            continue
        place = ("api_keys", index)
        if entry.name in names:
            yield ConfigIssue((*place, "name"), f"{entry.name!r} already names another key. Change one.")
        names.add(entry.name)
        if keys.count(entry.key) > 1:
            yield ConfigIssue((*place, "key"), "another entry has the same key. Give each its own.")
        # Under `ANY_MODEL`, only the server knows which names there are.
        if ANY_MODEL not in config.models:
            for name in entry.models:
                if name not in (ANY_MODEL, *config.models):
                    yield ConfigIssue((*place, "models"), _unknown_model(name, config))


def _fallback_issues(config: Config) -> Iterator[ConfigIssue]:
    fallbacks = {name: model.fallback for name, model in config.models.items()}
    for name, others in fallbacks.items():
        for other in others:
            if other == ANY_MODEL:
                yield ConfigIssue(("models", name, "fallback"), f"{other!r} is not one model. Name one.")
            elif other not in config.models:
                yield ConfigIssue(("models", name, "fallback"), _unknown_model(other, config))
    try:
        graphlib.TopologicalSorter(fallbacks).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        message = f"the fallbacks form a cycle: {' -> '.join(cycle)}. Remove one."
        yield ConfigIssue(("models", cycle[0], "fallback"), message)


def _unknown_model(name: str, config: Config) -> str:
    return f"{name!r} is not a name under `models`. {suggestion(name, config.models)}"
