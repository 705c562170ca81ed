"""Writes arguments whose values are raw text as a JSON object, typed by the tool's schema."""

from collections.abc import Iterator
from itertools import islice, product
from json.encoder import encode_basestring

from chatshim.grammar import MemberTypes
from chatshim.grammar.json_schema.normalized import kind_of
from chatshim.parsers.calls.values import escape, json_text
from chatshim.parsers.scanner import Emit

_MAX_TRIALS = 64
"""How many readings of one call's ambiguous values are validated."""
_CONTAINERS = {"{": "object", "[": "array"}


class RawArguments:
    """Streams strings as they come. A value that could be a string or other JSON waits for the call's end."""

    def __init__(self, emit: Emit, types: MemberTypes) -> None:
        self.keys: set[str] = set()
        self._members: list[tuple[str, list[str]]] = []
        """Each finished key, with the readings of its value."""
        self._emit = emit
        self._types = types
        self._sent = 0
        self._key = ""
        self._kinds = frozenset[str]()
        self._is_string: bool | None = None
        self._pieces: list[str] = []
        self._streaming = False
        emit("{")

    def begin(self, key: str, is_string: bool | None) -> None:
        """Starts a value. `is_string` is what the markup says of it, which outranks the schema."""
        self.keys.add(key)
        self._key, self._is_string = key, is_string
        self._kinds = frozenset({"string"}) if is_string else self._types.kinds(key)
        self._pieces, self._streaming = [], False

    def add(self, text: str) -> None:
        self._pieces.append(text)
        if self._streaming:
            self._emit(escape(text))
        elif self._can_stream():
            self._streaming = True
            self._send(self._key, '"' + escape(self.raw))

    @property
    def raw(self) -> str:
        """The current value so far."""
        return "".join(self._pieces)

    def end(self) -> None:
        readings = self._readings(self.raw)
        self._members.append((self._key, readings))
        if self._streaming:
            self._emit('"')
        elif len(readings) == 1 and self._sent == len(self._members) - 1:
            self._send(self._key, readings[0])

    def close(self) -> None:
        if self._sent < len(self._members):
            for (key, _), value in list(zip(self._members, self._choose(), strict=True))[self._sent :]:
                self._send(key, value)
        self._emit("}")

    def _can_stream(self) -> bool:
        is_text = self._kinds - {"null"} == {"string"} and self._is_string is not False
        is_next = self._sent == len(self._members)
        return is_text and is_next and ("null" not in self._kinds or len(self.raw) > len("null"))

    def _send(self, key: str, value: str) -> None:
        self._emit(f"{', ' * bool(self._sent)}{encode_basestring(key)}: {value}")
        self._sent += 1

    def _readings(self, raw: str) -> list[str]:
        """Returns the JSON values that a raw text may stand for, the likelier first."""
        text = encode_basestring(raw)
        value = None if self._streaming else json_text(raw)
        if value and self._is_string is False:
            return [value]
        if not value or _kind(value) == "string":
            return [text]
        if "string" not in self._kinds:
            return [value]
        return [value, text] if _kind(value) in self._kinds and raw == raw.strip() else [text]

    def _choose(self) -> tuple[str, ...]:
        """Returns the first reading of all the values that is valid, or else the likeliest."""
        keys = [encode_basestring(key) for key, _ in self._members]
        for values in islice(self._candidates(), _MAX_TRIALS):
            members = (f"{key}: {value}" for key, value in zip(keys, values, strict=True))
            if not self._types.find_error("{" + ", ".join(members) + "}"):
                return values
        return tuple(readings[0] for _, readings in self._members)

    def _candidates(self) -> Iterator[tuple[str, ...]]:
        """Yields the readings that each branch of the schema suggests, then every other combination."""
        yield from dict.fromkeys(
            tuple(
                readings[0] if _kind(readings[0]) in branch.kinds(key) else readings[-1]
                for key, readings in self._members
            )
            for branch in self._types.branches
        )
        yield tuple(readings[-1] for _, readings in self._members)
        yield from product(*(readings for _, readings in self._members))


def _kind(value: str) -> str:
    return _CONTAINERS.get(value[0]) or kind_of(value.removesuffix(".0"))
