"""Reads `/v1/models`, where the names of one model share a `root`, and a LoRA adapter has a `parent`."""

from typing import TypedDict

from chatshim.backends.http.client import KEY_HINT, Json, UpstreamClient, parse
from chatshim.errors import UPSTREAM_HINT, ConfigError


class _Entry(TypedDict):
    id: str


class _Listing(TypedDict):
    """The least that the reply must hold."""

    data: list[_Entry] | None


async def list_models(upstream: UpstreamClient) -> list[Json]:
    """Returns the server's entries, of which there is at least one."""
    response = await upstream.get("/v1/models")
    data = await upstream.read(response)
    if response.status in (401, 403):
        raise ConfigError(upstream.key_advice, hint=KEY_HINT)
    if response.status == 503:
        raise ConfigError("The model server is still loading.")
    if response.status != 200:
        message = f"The server answers {response.status} for /v1/models. Is the URL right?"
        raise ConfigError(message, hint=UPSTREAM_HINT)
    if not parse(data, _Listing)["data"]:
        raise ConfigError("The server lists no model.")
    entries: list[Json] = parse(data)["data"]
    return entries


def find_entry(entries: list[Json], name: str) -> Json | None:
    """Returns the entry that has this name, which may leave out Ollama's default tag."""
    return next(
        (entry for full in (name, f"{name}:latest") for entry in entries if entry["id"] == full), None
    )


def count_models(entries: list[Json]) -> int:
    """Returns how many models the entries stand for, however many names each has."""
    return len(set(map(_root, entries)))


def names_of(entry: Json, entries: list[Json]) -> set[str]:
    """Returns every name under which the server lists the model of `entry`."""
    return {other["id"] for other in (entry, *entries) if _root(other) == _root(entry)}


def is_lora_adapter(entry: Json) -> bool:
    return bool(entry.get("parent"))


def _root(entry: Json) -> object:
    return entry.get("root") or entry["id"]
