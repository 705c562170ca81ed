"""Remembers compilations, and refusals too, since those can cost the most."""

import copy
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

import msgspec

from chatshim.errors import BadRequest
from chatshim.grammar.limits import MAX_BYTES, SchemaError

MAX_ENTRIES = 512
MAX_WEIGHT = 16_000_000
"""Bytes of source and of grammar. The objects behind them take some twenty times as much."""


class Weighed(Protocol):
    @property
    def weight(self) -> int:
        """Bytes of grammar."""


Result = TypeVar("Result", bound=Weighed)
_Entry = tuple[Any, int]


class Cache:
    """Keyed by the source as JSON, so that the order of keys counts and later edits of it do not."""

    def __init__(self, entries: int = MAX_ENTRIES, weight: int = MAX_WEIGHT) -> None:
        self._most_entries = entries
        self._room = weight
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def holds(self, build: Callable[..., Weighed], source: Any, *options: Hashable) -> bool:
        """Whether `get` will answer at once."""
        try:
            return (build, _encoded(source), options) in self._entries
        except SchemaError:
            return False

    def get(self, build: Callable[..., Result], source: Any, *options: Hashable) -> Result:
        """What `build` makes of the source, as plain JSON values, and the options."""
        key = (build, _encoded(source), options)
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
        result: Result | Exception = (entry or self._add(key, _built(*key)))[0]
        if isinstance(result, Exception):
            raise copy.copy(result)  # A traceback would keep its request alive.
        return result

    def _add(self, key: Hashable, entry: _Entry) -> _Entry:
        with self._lock:
            if key in self._entries:
                return self._entries[key]
            self._entries[key] = entry
            self._room -= entry[1]
            while self._room < 0 or len(self._entries) > self._most_entries:
                self._room += self._entries.popitem(last=False)[1][1]
        return entry


CACHE = Cache()


def _built(build: Callable[..., Weighed], encoded: bytes, options: tuple[Hashable, ...]) -> _Entry:
    refusal: Exception
    try:
        result = build(msgspec.json.decode(encoded), *options)
        return result, len(encoded) + result.weight
    except BadRequest as error:
        refusal = copy.copy(error)
    except (SchemaError, msgspec.ValidationError) as error:
        refusal = SchemaError(str(error))
    except RecursionError:
        refusal = SchemaError("#: it is nested too deeply, or its references form too long a chain")
    return refusal, len(encoded)


def _encoded(source: Any) -> bytes:
    try:
        encoded = msgspec.json.encode(source)
    except (TypeError, ValueError, RecursionError) as error:
        raise SchemaError(f"#: it cannot be written as JSON ({error})") from None
    if len(encoded) > MAX_BYTES:
        raise SchemaError(f"#: it is larger than the limit of {MAX_BYTES:,} bytes")
    return encoded
