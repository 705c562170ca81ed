"""Learns a syntax from what a template writes for known calls and reasoning."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from chatshim.markers import MARKER
from chatshim.parsers.syntax import SLOT, CallSyntax, Code, ReasoningSyntax, Tags, words
from chatshim.samples import CALLS

_ATOM = re.compile(rf"{MARKER.pattern}|{SLOT.pattern}|</?\w+|\w+|.", re.DOTALL)
_JSON = re.compile(r'\{\s*"keyone":\s*"valueone",\s*"keytwo":\s*"valuetwo"\s*\}')
_CODE = re.compile(
    r"(?P<open>[({])keyone(?P<assign> ?[=:] ?)(?P<quote>\S+?)valueone(?P=quote)(?P<comma>,\s*)"
    r"keytwo(?P=assign)(?P=quote)valuetwo(?P=quote)(?P<close>[)}])"
)
_TAGGED = re.compile(r"keyone(.+?)valueone(.+?)keytwo\1valuetwo", re.DOTALL)


def shared_start(one: str, other: str) -> str:
    """Returns the common prefix of two texts, which never ends inside a marker or a word."""
    return "".join(_shared(_atoms(one), _atoms(other)))


def shared_end(one: str, other: str) -> str:
    return "".join(reversed(_shared(reversed(_atoms(one)), reversed(_atoms(other)))))


def call_syntax(written: str) -> CallSyntax | None:
    """Returns the syntax in which one or both of the sample calls were written."""
    for call in CALLS:
        written = written.replace(call.name, "$name").replace(call.id, "$id")
    pattern, notation = _derive_arguments(written.strip())
    parts = re.fullmatch(
        r"(.*?)(\$name.*?\$arguments|\$arguments.*?\$name)(?:(.*?)\2)?(.*)", pattern, re.DOTALL
    )
    if not parts or "$name" in parts[4]:
        return None
    start, middle, separator, end = parts.groups()
    if separator is None:
        syntax = CallSyntax(start + middle + end, between=None, arguments=notation)
    else:
        lead = shared_end(start, separator).lstrip()
        tail = shared_start(separator.removesuffix(lead), end).rstrip()
        between = separator.removesuffix(lead).removeprefix(tail)
        syntax = CallSyntax(
            lead + middle + tail, start.removesuffix(lead), between, end[len(tail) :], notation
        )
    if not syntax.in_json and middle.startswith("$arguments"):
        return None
    if isinstance(notation, Tags) and not syntax.closing_markers:
        return None
    return replace(syntax, bare=syntax.opening in ((), ("[",)))


def reasoning_syntax(before: str, after: str) -> ReasoningSyntax | None:
    """Returns the syntax of a template that writes these texts before and after the reasoning."""
    if MARKER.fullmatch(before.strip()) and MARKER.fullmatch(after.strip()):
        return ReasoningSyntax(before.lstrip(), after)
    return None


def same_words(one: CallSyntax, other: CallSyntax) -> bool:
    """Returns whether two syntaxes differ only in their spacing."""
    return _outline(one) == _outline(other)


def _outline(syntax: CallSyntax) -> tuple[object, ...]:
    notation = syntax.arguments
    inner = words(notation.pattern) if isinstance(notation, Tags) else notation and notation.brackets
    return "".join((syntax.before + syntax.call + syntax.after).split()), inner


def _derive_arguments(written: str) -> tuple[str, Tags | Code | None]:
    """Returns the text with a slot for each call's arguments, and their notation."""
    if _JSON.search(written):
        return _JSON.sub("$arguments", written), None
    if code := _CODE.search(written):
        quote = "" if code["quote"] in "'\"" else code["quote"]
        notation = Code(code["open"] + code["close"], code["assign"], code["comma"], quote)
        return written.replace(code[0], "$arguments"), notation
    if tagged := _TAGGED.search(written):
        inner, separator = tagged.groups()
        closer = re.match(rf"\s*(?:{MARKER.pattern})\s*", separator)
        opener = separator[closer.end() :] if closer else ""
        if closer and opener and inner.strip():
            pattern = f"{opener}$key{inner}$value{closer[0]}".replace('"true"', '"$is_string"')
            whole = re.escape(opener + tagged[0] + closer[0].rstrip()) + r"\s*"
            return re.sub(whole, "$arguments", written), Tags(pattern)
    return written, None


def _atoms(text: str) -> Sequence[str]:
    return [atom[0] for atom in _ATOM.finditer(text)]


def _shared(one: Iterable[str], other: Iterable[str]) -> list[str]:
    return [atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]
