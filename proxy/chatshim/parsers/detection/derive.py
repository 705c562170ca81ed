"""Learns a syntax from what a template writes for known calls and thoughts."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from chatshim.markers import MARKER
from chatshim.parsers.syntax import SLOT, CallSyntax, Code, ReasoningSyntax, Tags, words
from chatshim.request import ToolCall

_ARGUMENTS = {"keyone": "valueone", "keytwo": "valuetwo"}
SAMPLE_CALLS = (
    ToolCall("idofcall1", "toolone", json.dumps(_ARGUMENTS)),
    ToolCall("idofcall2", "tooltwo", json.dumps(_ARGUMENTS)),
)
_ATOM = re.compile(rf"{MARKER.pattern}|{SLOT.pattern}|</?\w+|\w+|.", re.DOTALL)
_JSON = re.compile(r'\{\s*"keyone":\s*"valueone",\s*"keytwo":\s*"valuetwo"\s*\}')
_CODE = re.compile(
    r"(?P<open>[({])keyone(?P<assign> ?[=:] ?)(?P<quote>\S+?)valueone(?P=quote)(?P<comma>,\s*)"
    r"keytwo(?P=assign)(?P=quote)valuetwo(?P=quote)(?P<close>[)}])"
)
_TAGGED = re.compile(r"keyone(.+?)valueone(.+?)keytwo\1valuetwo", re.DOTALL)


def shared_start(one: str, other: str) -> str:
    """What two texts start with, never ending inside a marker or a word."""
    return "".join(_shared(_atoms(one), _atoms(other)))


def shared_end(one: str, other: str) -> str:
    return "".join(reversed(_shared(reversed(_atoms(one)), reversed(_atoms(other)))))


def derive_calls(written: str) -> CallSyntax | None:
    """The syntax in which the first, or both, of `SAMPLE_CALLS` were written."""
    for call in SAMPLE_CALLS:
        written = written.replace(call.name, "$name").replace(call.id, "$id")
    pattern, notation = _derive_arguments(written.strip())
    parts = re.fullmatch(
        r"(.*?)(\$name.*?\$arguments|\$arguments.*?\$name)(?:(.*?)\2)?(.*)", pattern, re.DOTALL
    )
    if not parts or "$name" in parts[4]:
        return None
    start, middle, joint, end = parts.groups()
    if joint is None:
        syntax = CallSyntax(start + middle + end, between=None, arguments=notation)
    else:
        lead = shared_end(start, joint).lstrip()
        tail = shared_start(joint.removesuffix(lead), end).rstrip()
        between = joint.removesuffix(lead).removeprefix(tail)
        syntax = CallSyntax(
            lead + middle + tail, start.removesuffix(lead), between, end[len(tail) :], notation
        )
    if not syntax.in_json and middle.startswith("$arguments"):
        return None
    if isinstance(notation, Tags) and not syntax.closing_markers:
        return None
    return replace(syntax, bare=syntax.opening in ((), ("[",)))


def derive_reasoning(before: str, after: str) -> ReasoningSyntax | None:
    """The syntax of a template that writes `before` its thoughts and `after` them."""
    if MARKER.fullmatch(before.strip()) and MARKER.fullmatch(after.strip()):
        return ReasoningSyntax(before.lstrip(), after)
    return None


def same_words(one: CallSyntax, other: CallSyntax) -> bool:
    """Whether two syntaxes differ only in their spacing."""
    return _outline(one) == _outline(other)


def _outline(syntax: CallSyntax) -> tuple[object, ...]:
    notation = syntax.arguments
    inner = words(notation.pattern) if isinstance(notation, Tags) else notation and notation.brackets
    return "".join((syntax.before + syntax.call + syntax.after).split()), inner


def _derive_arguments(written: str) -> tuple[str, Tags | Code | None]:
    """The text with a slot for each call's arguments, and their notation."""
    if _JSON.search(written):
        return _JSON.sub("$arguments", written), None
    if code := _CODE.search(written):
        quote = "" if code["quote"] in "'\"" else code["quote"]
        notation = Code(code["open"] + code["close"], code["assign"], code["comma"], quote)
        return written.replace(code[0], "$arguments"), notation
    if tagged := _TAGGED.search(written):
        inner, joint = tagged.groups()
        closer = re.match(rf"\s*(?:{MARKER.pattern})\s*", joint)
        opener = joint[closer.end() :] if closer else ""
        if closer and opener and inner.strip():
            pattern = f"{opener}$key{inner}$value{closer[0]}".replace('"true"', '"$is_string"')
            whole = re.escape(opener + tagged[0] + closer[0].rstrip()) + r"\s*"
            return re.sub(whole, "$arguments", written), Tags(pattern)
    return written, None


def _atoms(text: str) -> Sequence[str]:
    return [atom[0] for atom in _ATOM.finditer(text)]


def _shared(one: Iterable[str], other: Iterable[str]) -> list[str]:
    return [atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]
