"""The cache of compilations. It keeps refusals too, since those can cost the most."""

import copy
import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import msgspec
from cachetools import LRUCache

from chatshim.concurrency.deferral import run_or_defer
from chatshim.concurrency.interrupts import checkpoint
from chatshim.errors import BadRequest
from chatshim.grammar.limits import MAX_BYTES, MEMORY_PER_WEIGHT, SchemaError

MAX_ENTRIES = 512
MAX_WEIGHT = 80_000_000 // MEMORY_PER_WEIGHT
"""The most bytes of source and of grammar, in the whole cache and among the parts of one compilation."""
_SMALL_WEIGHT = 2000
_LEAST_SECONDS_PER_BYTE = 2e-7
"""No source compiles faster than this."""


class Weighed(Protocol):
    @property
    def weight(self) -> int:
        """The size of the result, in bytes of grammar."""


Result = TypeVar("Result", bound=Weighed)
Key: TypeAlias = tuple[Callable[..., Weighed], bytes, tuple[Hashable, ...]]
"""The function that builds, its source as JSON, and its options."""


class Entry(NamedTuple):
    result: Any
    """What was built, or the exception that refused it."""
    weight: int


class _Parts:
    """The entries that one compilation has used, and may therefore keep alive."""

    def __init__(self) -> None:
        self.entries: dict[Key, Entry] = {}
        self.weight = 0


_parts: ContextVar[_Parts | None] = ContextVar("parts", default=None)


class Cache:
    """An LRU cache. Its key is the source as JSON, so that key order counts and later edits do not."""

    def __init__(self, entries: int = MAX_ENTRIES, weight: int = MAX_WEIGHT) -> None:
        self._most_entries = entries
        self._entries: LRUCache[Key, Entry] = LRUCache(weight, getsizeof=lambda entry: entry.weight)
        self._lock = threading.Lock()

    def get(self, build: Callable[..., Result], source: Any, *options: Hashable) -> Result:
        """Returns `build(source, *options)`, where the source is first turned into plain JSON values."""
        key, parts = (build, _encoded(source), options), _parts.get()
        result: Result | Exception = (self._part(key, parts) if parts else self.entry(key)).result
        if isinstance(result, Exception):
            raise copy.copy(result)  # A traceback would keep its request alive.
        return result

    def entry(self, key: Key) -> Entry:
        with self._lock:
            if entry := self._entries.get(key):
                return entry
        return run_or_defer(key, lambda: self._add(key, _built(*key)), len(key[1]) * _LEAST_SECONDS_PER_BYTE)

    def _part(self, key: Key, parts: _Parts) -> Entry:
        if key not in parts.entries:
            entry = self.entry(key)
            # A small schema always fits, so that there is something to fall back on.
            if parts.weight > self._entries.maxsize and entry.weight > _SMALL_WEIGHT:
                raise SchemaError("#: together with the request's other schemas, it takes too much memory")
            parts.entries[key] = entry
            parts.weight += entry.weight
        return parts.entries[key]

    def _add(self, key: Key, entry: Entry) -> Entry:
        with self._lock:
            if entry.weight <= self._entries.maxsize:
                entry = self._entries.setdefault(key, entry)
            if len(self._entries) > self._most_entries:
                self._entries.popitem()
        return entry


CACHE = Cache()


def _built(build: Callable[..., Weighed], encoded: bytes, options: tuple[Hashable, ...]) -> Entry:
    checkpoint()
    refusal: Exception
    token = _parts.set(parts := _Parts())
    try:
        result = build(msgspec.json.decode(encoded), *options)
        return Entry(result, max(len(encoded) + result.weight, parts.weight))
    except BadRequest as error:
        refusal = copy.copy(error)
    except (SchemaError, msgspec.ValidationError) as error:
        refusal = SchemaError(str(error))
    except RecursionError:
        refusal = SchemaError("#: it is nested too deeply, or its references form too long a chain")
    finally:
        _parts.reset(token)
    return Entry(refusal, len(encoded) // MEMORY_PER_WEIGHT)


def _encoded(source: Any) -> bytes:
    try:
        encoded = msgspec.json.encode(source)
    except (TypeError, ValueError, RecursionError) as error:
        raise SchemaError(f"#: it cannot be written as JSON ({error})") from None
    if len(encoded) > MAX_BYTES:
        raise SchemaError(f"#: it is larger than the limit of {MAX_BYTES:,} bytes")
    return encoded
