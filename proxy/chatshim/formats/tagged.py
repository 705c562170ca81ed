"""Turns tagged raw values into a JSON object, typed by the tool's schema."""

from json.encoder import encode_basestring
from typing import Any

from chatshim.formats.frames import follow
from chatshim.formats.kinds import kinds_of, properties_of, undeclared_of
from chatshim.formats.scanner import Emit, Scanner, Wait, needles
from chatshim.formats.syntax import CallSyntax, Tags
from chatshim.formats.values import escape, json_text

_KIND_BY_START = {"{": "object", "[": "array", "t": "boolean", "f": "boolean", "n": "null", '"': "string"}


class TaggedArguments:
    """The arguments of one call."""

    def __init__(
        self, scan: Scanner, emit: Emit, tags: Tags, syntax: CallSyntax, schema: dict[str, Any]
    ) -> None:
        self._scan = scan
        self._emit = emit
        self._tags = tags
        self._enders = syntax.closing_markers
        self._next_call = syntax.triggers
        self._schema = schema
        self._properties = properties_of(schema)
        self._seen: set[str] = set()

    def read(self) -> Wait[bool]:
        """Reads up to one of the markers that end the call, and says whether that came."""
        scan = self._scan
        self._emit("{")
        while True:
            yield from scan.spaces()
            if (yield from scan.sees(*self._enders)):
                self._emit("}")
                return True
            if not (yield from scan.sees(self._tags.before_key[0])):
                return False
            key, is_string = yield from self._key()
            self._emit(f"{', ' if self._seen else ''}{encode_basestring(key)}: ")
            self._seen.add(key)
            kinds, listed = kinds_of(self._properties.get(key) or undeclared_of(self._schema), self._schema)
            if is_string:
                kinds = {"string"} if is_string == "true" else kinds - {"string"}
            value = _Value(self._emit, kinds, listed, quoted=is_string == "false")
            whole = yield from self._raw_value(value.add)
            if not whole:
                return False
            value.close()

    def _key(self) -> Wait[tuple[str, str | None]]:
        pieces: list[str] = []
        yield from follow(self._scan, self._tags.before_key)
        yield from self._scan.until(needles(self._tags.after_key[0]), pieces.append)
        slots = yield from follow(self._scan, self._tags.after_key)
        return "".join(pieces).strip(), slots.get("is_string")

    def _raw_value(self, emit: Emit) -> Wait[bool]:
        """A value may hold the format's own tags, so a tag ends it only where the call goes on properly."""
        scan, tags = self._scan, self._tags
        opener = tags.before_key[0]
        yield from scan.take(tags.padding)
        markers = needles(tags.closer, opener, self._enders[0])
        while True:
            space, marker = yield from scan.until(markers, emit)
            if not marker:
                return False
            start = scan.position
            if marker == tags.closer:
                scan.read(len(marker))
                follower = yield from scan.take_spaced(opener, *self._enders)
                ends = bool(follower) or scan.ended
                resume = start + len(marker)
            else:
                ends = space.endswith("\n") and (yield from self._closer_was_left_out(marker))
                resume = start
            emit(space.removesuffix(tags.padding if marker == tags.closer else "\n") if ends else space)
            scan.seek(resume if ends else start)
            if ends:
                return True
            emit(scan.read(len(marker)))

    def _closer_was_left_out(self, marker: str) -> Wait[bool]:
        """Whether what comes is the reply's end, the next call, or an argument that the tool still lacks."""
        scan, tags = self._scan, self._tags
        if marker in self._enders:
            for ender in self._enders:
                yield from scan.take_spaced(ender)
            yield from scan.spaces()
            return not (yield from scan.peek()) or bool((yield from scan.sees(*self._next_call)))
        yield from follow(scan, tags.before_key)
        lacking = (key + tags.after_key[0] for key in self._properties if key not in self._seen)
        return bool((yield from scan.sees(*lacking)))


class _Value:
    """Holds a raw value back until its type is known; from then on a string streams."""

    def __init__(self, emit: Emit, kinds: set[str], listed: list[object], *, quoted: bool) -> None:
        self._emit = emit
        self._kinds = kinds
        self._listed = listed
        self._quoted = quoted
        self._held: list[str] | None = []
        self._room = len("null") if "null" in kinds else 0

    def add(self, text: str) -> None:
        if self._held is None:
            self._emit(escape(text))
            return
        self._held.append(text)
        self._room -= len(text)
        if self._room < 0 and self._kinds - {"null"} == {"string"}:
            self._emit('"' + escape("".join(self._held)))
            self._held = None

    def close(self) -> None:
        self._emit('"' if self._held is None else self._typed("".join(self._held)))

    def _typed(self, raw: str) -> str:
        value = json_text(raw)
        kind = _KIND_BY_START.get(value[0], "number") if value else "string"
        if kind == "number" and "number" not in self._kinds and value and value.lstrip("-").isdigit():
            kind = "integer"
        if "string" in self._kinds:
            fits = kind != "string" and kind in self._kinds and raw == raw.strip() and raw not in self._listed
        else:
            fits = kind != "string" or self._quoted
        return value if value and fits else encode_basestring(raw)
