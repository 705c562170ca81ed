"""Rewrites relayed replies, so that a client sees its own names for models, and no unlisted model."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import msgspec

from chatshim.api.codec import to_json
from chatshim.backends.http.client import parse
from chatshim.backends.http.errors import malformed_reply
from chatshim.backends.http.sse import EventSplitter
from chatshim.backends.model_list import names_of
from chatshim.config import ANY_MODEL
from chatshim.routing.catalog import is_allowed
from chatshim.routing.replica import Reachable
from chatshim.server.exchange import Exchange

MODEL_LISTS = frozenset({"/models", "/api/tags", "/api/ps"})
MODEL_EVENTS = "/models/sse"
"""llama.cpp's stream of what happens to each of its models."""

_NAME_KEYS = ("id", "model", "name")
_MODEL_FIELD = re.compile(rb'("model" ?: ?)("(?:[^"\\\n]|\\.){1,1024}")')
_LONGEST_FIELD = 2100


class ReplyFilter(ABC):
    def applies_to(self, content_type: str) -> bool:
        return True

    @abstractmethod
    def feed(self, part: bytes, *, is_last: bool) -> bytes:
        """Takes the next part of the server's reply, and returns what the client can be sent now."""


def reply_filter(exchange: Exchange, target: Reachable, asked_for: object) -> ReplyFilter | None:
    """Returns the filter that a successful reply needs, if any. `asked_for` is the request's `model`."""
    if exchange.path in MODEL_LISTS or exchange.path == MODEL_EVENTS:
        exchange.key.require_any()
        if (names := _public_names(exchange, target)) is None:
            return None
        kind = _ModelEventFilter if exchange.path == MODEL_EVENTS else _ModelListFilter
        return kind(names, exchange.limits.event_bytes)
    if exchange.model is None or not (asked_for or exchange.http.body_exists):
        return None
    # A server may answer under any of a model's names, whichever was asked for.
    server_names = names_of(target.backend.model_entry, target.replica.model_entries)
    name = str(asked_for or exchange.model.public_name)
    return None if server_names == {name} else _Renamer(server_names, name)


def _public_names(exchange: Exchange, target: Reachable) -> dict[str, str] | None:
    """Maps the server's name of each configured model to its public name. None means that all are public."""
    names: dict[str, str] = {}
    for model in exchange.gateway.catalog.configured:
        for replica in model.replicas:
            if replica.backend and replica.upstream.label == target.replica.upstream.label:
                if model.name == ANY_MODEL:
                    return None
                if is_allowed(model.name, exchange.key.models):
                    names.setdefault(replica.backend.model, model.name)
    return names


class _Renamer(ReplyFilter):
    """Replaces the server's name in each `"model"` field of JSON or of events, without parsing the rest."""

    def __init__(self, server_names: set[str], name: str) -> None:
        self._server_names = server_names
        self._name = to_json(name)
        self._held = b""

    def applies_to(self, content_type: str) -> bool:
        return "json" in content_type or "event-stream" in content_type

    def feed(self, part: bytes, *, is_last: bool) -> bytes:
        data = _MODEL_FIELD.sub(self._renamed, self._held + part)
        # A field may be cut in two by the end of a part, but not by the end of a line.
        end = len(data) if is_last else max(data.rfind(b"\n") + 1, len(data) - _LONGEST_FIELD)
        self._held = data[end:]
        return data[:end]

    def _renamed(self, field: re.Match[bytes]) -> bytes:
        try:
            name = msgspec.json.decode(field[2])
        except ValueError:
            return field[0]
        return field[1] + self._name if name in self._server_names else field[0]


class _ModelListFilter(ReplyFilter):
    """Keeps only the served models in a list of OpenAI's or Ollama's form."""

    def __init__(self, names: Mapping[str, str], max_bytes: int) -> None:
        self._names = names
        self._room = max_bytes
        self._parts: list[bytes] = []

    def feed(self, part: bytes, *, is_last: bool) -> bytes:
        self._parts.append(part)
        self._room -= len(part)
        if self._room < 0:
            raise malformed_reply("is larger than limits.event_bytes")
        if not is_last or not any(self._parts):
            return b""
        listing = parse(b"".join(self._parts), dict[str, Any])
        for key in listing.keys() & {"data", "models"}:
            listing[key] = [shown for entry in listing[key] if (shown := _public_entry(entry, self._names))]
        return to_json(listing)


class _ModelEventFilter(ReplyFilter):
    """Keeps only the events about served models, and those about all, whose `model` is `*`."""

    def __init__(self, names: Mapping[str, str], max_bytes: int) -> None:
        self._names = {**names, "*": "*"}
        self._splitter = EventSplitter(max_bytes)

    def feed(self, part: bytes, *, is_last: bool) -> bytes:
        events = [parse(value) for field, value in self._splitter.feed(part) if field == b"data"]
        shown = filter(None, [_public_entry(event, self._names) for event in events])
        return b"".join(b"data: %b\n\n" % to_json(event) for event in shown)


def _public_entry(entry: Any, names: Mapping[str, str]) -> dict[str, Any] | None:
    """Returns an entry under its model's public name, or None if that model is not served."""
    keys = [key for key in _NAME_KEYS if key in entry] if isinstance(entry, dict) else []
    if not keys or (name := names.get(str(entry[keys[0]]))) is None:
        return None
    return {**entry, **dict.fromkeys(keys, name)}
