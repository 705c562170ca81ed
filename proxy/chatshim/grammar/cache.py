"""Remembers compilations, and refusals too, since those can cost the most."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import msgspec

from chatshim.grammar.compiled import Compiled
from chatshim.grammar.limits import MAX_BYTES, SchemaError

MAX_ENTRIES = 1024
MAX_WEIGHT = 8_000_000
"""Bytes of source and of GBNF. The objects behind them take some twenty times as much."""

Result = TypeVar("Result", bound=Compiled)


class Cache(Generic[Result]):
    """Keyed by the source as JSON, so that the order of keys counts and later edits of it do not."""

    def __init__(
        self, build: Callable[..., Result], entries: int = MAX_ENTRIES, weight: int = MAX_WEIGHT
    ) -> None:
        self._build = build
        self._most_entries = entries
        self._room = weight
        self._entries: OrderedDict[Hashable, tuple[Result | str, int]] = OrderedDict()
        self._lock = threading.Lock()

    def holds(self, source: Any, *options: Hashable) -> bool:
        try:
            return (_encoded(source), options) in self._entries
        except SchemaError:
            return False

    def get(self, source: Any, *options: Hashable) -> Result:
        key = (_encoded(source), options)
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
        result, _ = entry or self._add(key, self._built(*key))
        if isinstance(result, str):
            raise SchemaError(result)
        return result

    def _built(self, encoded: bytes, options: tuple[Hashable, ...]) -> tuple[Result | str, int]:
        try:
            result = self._build(msgspec.json.decode(encoded), *options)
            return result, len(encoded) + len(result.grammar.gbnf)
        except (SchemaError, msgspec.ValidationError) as error:
            return str(error), len(encoded)
        except RecursionError:
            return "#: it is nested too deeply, or its references form too long a chain", len(encoded)

    def _add(self, key: Hashable, entry: tuple[Result | str, int]) -> tuple[Result | str, int]:
        with self._lock:
            if key in self._entries:
                return self._entries[key]
            self._entries[key] = entry
            self._room -= entry[1]
            while self._room < 0 or len(self._entries) > self._most_entries:
                self._room += self._entries.popitem(last=False)[1][1]
        return entry


def _encoded(source: Any) -> bytes:
    try:
        encoded = msgspec.json.encode(source)
    except (TypeError, ValueError, RecursionError) as error:
        raise SchemaError(f"#: it cannot be written as JSON ({error})") from None
    if len(encoded) > MAX_BYTES:
        raise SchemaError(f"#: it is larger than the limit of {MAX_BYTES:,} bytes")
    return encoded
