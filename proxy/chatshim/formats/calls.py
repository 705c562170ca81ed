"""Reads tool calls in any `CallSyntax`.

Nothing is passed on until the text has named one of the request's tools and begun its arguments.
Up to there it may still turn out to be content.
"""

import json
from collections.abc import Sequence
from functools import cached_property

from chatshim.formats.frames import follow
from chatshim.formats.scanner import Scanner, Wait, needles
from chatshim.formats.syntax import MARKER, CallSyntax, Code, Tags, fill
from chatshim.formats.tagged import TaggedArguments
from chatshim.formats.transcript import Transcript
from chatshim.formats.values import BARE_KEY, json_text, read_value
from chatshim.request import Tool

_ROLES = {
    **dict.fromkeys(("name", "tool_name", "function", "tool"), "name"),
    **dict.fromkeys(("arguments", "parameters", "args", "input"), "arguments"),
    **dict.fromkeys(("tool_call_id", "type", "index"), "other"),
    "id": "id",
}
"""The keys that an object may have and still be a call."""
_SEPARATORS = (",", ";")


class CallReader:
    def __init__(self, scan: Scanner, out: Transcript, tools: Sequence[Tool]) -> None:
        self._scan = scan
        self._out = out
        self._tools = tools

    @cached_property
    def tools(self) -> dict[str, Tool]:
        """By name, the longest first, since one name may start another."""
        return {tool.name: tool for tool in sorted(self._tools, key=lambda tool: -len(tool.name))}

    def call(self, syntax: CallSyntax, *, first: bool) -> Wait[bool]:
        """Reads one call up to its closing words. If there is none, the scanner is where that showed."""
        scan = self._scan
        yield from scan.spaces()
        if first and syntax.bare and syntax.opening and not (yield from scan.sees(syntax.opening[0])):
            return False
        slots = yield from follow(scan, syntax.opening if first else syntax.lead, doubled=True)
        if syntax.in_json:
            yield from follow(scan, ("[",) if syntax.bare else ("```", "json", "["))
            return (yield from self._object(syntax))
        yield from scan.spaces()
        name = yield from scan.take(*self.tools)
        if not name:
            return False
        slots |= yield from follow(scan, syntax.middle)
        yield from scan.spaces()
        empty = yield from scan.sees(*syntax.closing_markers)
        if not (empty or (yield from self._arguments_begin(syntax))):
            return False
        self._out.start_call(name, _call_id(syntax, name, slots))
        if empty:
            self._out.arguments("{}")
        else:
            yield from self.arguments(syntax, name, syntax.closing_markers)
        return True

    def closing(self, syntax: CallSyntax) -> Wait[bool]:
        """Passes what follows a call, and says whether another may come without being announced."""
        scan = self._scan
        last = syntax.closing[-1] if syntax.closing else None
        skipped = (*syntax.closing, *_SEPARATORS, (syntax.between or "").strip())
        if syntax.in_json:
            skipped += ("]",) if syntax.bare or not syntax.closing_markers else ("]", "```")
        while word := (yield from scan.take_spaced(*skipped)):
            if word == last and (syntax.after or word in syntax.closing_markers):
                while (yield from scan.take_spaced(*syntax.closing_markers)):
                    pass
                return False
        return True

    def arguments(self, syntax: CallSyntax, name: str, enders: tuple[str, ...]) -> Wait[None]:
        """Arguments that cannot be mended are passed on as written, up to one of `enders`.

        A client then fails to parse them. To close them at the fault would run the tool on half its input.
        """
        scan, emit, notation = self._scan, self._out.arguments, syntax.arguments
        if isinstance(notation, Tags):
            schema = self.tools[name].parameters
            whole = yield from TaggedArguments(scan, emit, notation, syntax, schema).read()
        elif (yield from scan.sees("{", "(")):
            whole = yield from read_value(scan, emit, quote=notation.quote if notation else "", keywords=True)
        else:
            whole = False
        if not whole:
            self._out.unfinished = scan.ended
            yield from scan.until(needles(*enders), emit)

    def _arguments_begin(self, syntax: CallSyntax) -> Wait[bool]:
        scan, notation = self._scan, syntax.arguments
        if isinstance(notation, Tags):
            return bool((yield from scan.sees(notation.before_key[0])))
        if not isinstance(notation, Code) or notation.brackets == "{}":
            return bool((yield from scan.sees("{")))
        # A name and a parenthesis are also prose, so a keyword must follow.
        start = scan.position
        if not (yield from scan.take("(")):
            return False
        yield from scan.spaces()
        key = yield from scan.run(BARE_KEY)
        begins = yield from scan.sees(*(("=",) if key else (")", '"')))
        scan.seek(start)
        return bool(begins)

    def _object(self, syntax: CallSyntax) -> Wait[bool]:
        """A JSON object that holds the name and the arguments, in either order."""
        scan, out = self._scan, self._out
        if not (yield from scan.take_spaced("{")):
            return False
        name, call_id, arguments, depth = "", "", None, 0
        while key := (yield from self._member()):
            role = syntax.keys.get(key) or _ROLES.get(key)
            is_object = yield from scan.sees("{")
            if is_object and syntax.name_is_key and key in self.tools:
                name, role = key, "arguments"
            if is_object and key == "function" and role == "name":
                depth += len(scan.read(1))
            elif is_object and name and role == "arguments":
                out.start_call(name, call_id)
                yield from self.arguments(syntax, name, syntax.closing_markers)
                yield from self._other_members(depth)
                return True
            elif not role or (value := (yield from self._value())) is None:
                return False
            elif role == "arguments":
                if (arguments := _as_object(value)) is None:
                    return False
            elif role == "name":
                if (name := _as_string(value)) not in self.tools:
                    return False
            elif role == "id":
                call_id = _as_string(value)
            if name and arguments:
                break
        if not name or not (arguments or (not syntax.bare and (yield from scan.take_spaced("}")))):
            return False
        out.start_call(name, call_id)
        out.arguments(arguments or "{}")
        if arguments:
            yield from self._other_members(depth)
        return True

    def _member(self) -> Wait[str]:
        """The next key of an object, up to its value; "" if there is none."""
        scan = self._scan
        yield from scan.take_spaced(",")
        yield from scan.spaces()
        key = (yield from self._value()) if (yield from scan.sees('"', "'")) else None
        if not key or not (yield from scan.take_spaced(":")):
            return ""
        yield from scan.spaces()
        return _as_string(key)

    def _other_members(self, depth: int) -> Wait[None]:
        """Passes the rest of the object, and of the `depth` objects round it, as in OpenAI's shape."""
        scan = self._scan
        for outer in range(depth + 1):
            if outer and not (yield from scan.take_spaced("}")):
                return
            while (yield from scan.take_spaced(",")) and (yield from self._member()):
                yield from self._value()

    def _value(self) -> Wait[str | None]:
        pieces: list[str] = []
        return "".join(pieces) if (yield from read_value(self._scan, pieces.append)) else None


def _as_string(value: str) -> str:
    """The text of a JSON string; "" for another value, or for one that has no UTF-8 form."""
    text: str = json.loads(value) if value.startswith('"') else ""
    return text if text.encode(errors="ignore").decode() == text else ""


def _as_object(value: str) -> str | None:
    """Arguments may come as null, or in a string as OpenAI's API has them."""
    if value in ("null", '""', "[]"):
        return "{}"
    text = json_text(_as_string(value)) if value.startswith('"') else value
    return text if text and text.startswith("{") else None


def _call_id(syntax: CallSyntax, name: str, slots: dict[str, str]) -> str:
    """The model's own id, which in some families is the name with a number."""
    if not slots.get("index"):
        return slots.get("id", "")
    pattern = next(part for part in MARKER.split(syntax.call) if "$name" in part)
    return fill(pattern, name=name, index=slots["index"])
