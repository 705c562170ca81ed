"""Turns a value in JSON, Python or a marker-quoted notation into JSON, as it arrives.

Valid JSON passes unchanged. Mistakes with one plain meaning are repaired: a raw line break or unknown
escape in a string, a trailing comma, single quotes, a bare key, a missing opening quote marker.
"""

import json
import math
import re
from json.encoder import encode_basestring

from chatshim.parsers.scanner import SPACE, Emit, Scanner, Wait, search_for

_CLOSERS = {"{": "}", "[": "]", "(": ")"}
PYTHON_CONSTANTS = {"true": "True", "false": "False", "null": "None"}
_FROM_PYTHON = {python: name for name, python in PYTHON_CONSTANTS.items()}
_QUOTES = ('"""', "'''", '"', "'")
_BARE_MEMBER = re.compile(r"\w*")
_WORD = re.compile(r"[\w.+-]*")
_JSON_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_LOOSE_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.[0-9]*|\.[0-9]+)")
_AS_IN_JSON = re.compile(r"""(?:[^"'\\\x00-\x1f]+|\\["\\/bfnrt])*""")
_UNOPENED = re.compile(r"[^<{}\n]*")
_NEXT_KEY = re.compile(r",\s*\w+[:=]")
_HEX = re.compile(r"[0-9a-fA-F]*")
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
NOT_IN_KEYS = ":=,(){}[]\"'<\n"
BARE_KEY = re.compile(f"[^{re.escape(NOT_IN_KEYS)}]*")


def escape(text: str) -> str:
    """Returns text as it stands inside a JSON string."""
    return encode_basestring(text)[1:-1]


def read_value(scan: Scanner, emit: Emit, *, quote: str = "", keywords: bool = False) -> Wait[bool]:
    """Reads one value, and returns whether it was well-formed. If not, the scanner is at the error.

    With `keywords`, outer parentheses hold a call's keyword arguments and not a tuple.
    """
    nesting: list[tuple[str, bool]] = []
    while True:
        opener = yield from scan.take(*_CLOSERS)
        if opener:
            keyed = opener == "{" or (keywords and not nesting)
            nesting.append((_CLOSERS[opener], keyed))
            emit("{" if keyed else "[")
        elif not (yield from _scalar(scan, emit, quote)):
            return False

        first = bool(opener)
        while nesting:
            closer, keyed = nesting[-1]
            space = yield from scan.spaces()
            comma = "" if first else (yield from scan.take(","))
            more_space = yield from scan.spaces()
            if not (yield from scan.take(closer)):
                break
            emit(space + more_space + ("}" if keyed else "]"))
            nesting.pop()
            first = False
        else:
            return True
        emit(space + comma + more_space)
        if not (first or comma) or (keyed and not (yield from _key(scan, emit, quote))):
            return False


def read_json(scan: Scanner) -> Wait[str | None]:
    """Reads one value and returns its JSON, or None if it is malformed."""
    pieces: list[str] = []
    return "".join(pieces) if (yield from read_value(scan, pieces.append)) else None


def read_member_key(scan: Scanner) -> Wait[str]:
    """Reads up to the value of an object's next member, and returns its key, or "" if there is none."""
    yield from scan.take_spaced(",")
    yield from scan.spaces()
    if (yield from scan.sees('"', "'")):
        key = decode_string((yield from read_json(scan)) or "")
    else:
        key = yield from scan.run(_BARE_MEMBER)
    if not (key and (yield from scan.take_spaced(":"))):
        return ""
    yield from scan.spaces()
    return key


def decode_string(value: str) -> str:
    """Returns the text of a JSON string, or "" for another value or one that has no UTF-8 form."""
    text: str = json.loads(value) if value.startswith('"') else ""
    return text if text.encode(errors="ignore").decode() == text else ""


def json_text(text: str) -> str | None:
    """Returns the JSON for a text that is exactly one value, or else None."""
    scan = Scanner(text.strip(), ended=True)
    try:
        next(read_json(scan))
    except StopIteration as stop:
        return stop.value if scan.drained else None
    return None


def _key(scan: Scanner, emit: Emit, quote: str) -> Wait[bool]:
    if opener := (yield from scan.take(quote, *_QUOTES)):
        if not (yield from _string(scan, emit, opener)):
            return False
    elif key := (yield from scan.run(BARE_KEY)).strip(SPACE):
        emit(encode_basestring(key))
    else:
        return False
    emit((yield from scan.spaces()))
    if not (yield from scan.take(":", "=")):
        return False
    emit(":" + (yield from scan.spaces()))
    return True


def _scalar(scan: Scanner, emit: Emit, quote: str) -> Wait[bool]:
    if opener := (yield from scan.take(quote, *_QUOTES)):
        return (yield from _string(scan, emit, opener))
    word = yield from scan.run(_WORD)
    value = word if _JSON_SCALAR.fullmatch(word) else _FROM_PYTHON.get(word)
    if not value and _LOOSE_NUMBER.fullmatch(word) and math.isfinite(float(word)):
        value = repr(float(word))
    if not value and word and quote:
        return (yield from _unopened_string(scan, emit, quote, word))
    emit(value or "")
    return bool(value)


def _unopened_string(scan: Scanner, emit: Emit, quote: str, start: str) -> Wait[bool]:
    """Reads a string that has only its closing marker. One that may have run into the next key is refused."""
    text = start + (yield from scan.run(_UNOPENED))
    if text.rstrip().endswith((":", "=", ",", "[")) or not (yield from scan.take(quote)):
        return False
    emit(encode_basestring(text))
    return not _NEXT_KEY.search(text)


def _string(scan: Scanner, emit: Emit, quote: str) -> Wait[bool]:
    emit('"')
    if quote not in _QUOTES:
        space, closer = yield from scan.until(search_for(quote), lambda text: emit(escape(text)))
        emit(escape(space) + ('"' if closer else ""))
        return bool(scan.read(len(closer)))
    while True:
        yield from scan.stream(_AS_IN_JSON, emit)
        if (yield from scan.take(quote)):
            # Some templates teach models not to escape an apostrophe, so what follows it must tell.
            if quote != "'" or (yield from scan.look(_next_visible(scan))) in ",:)]}":
                emit('"')
                return True
            emit(quote)
        elif not (char := scan.read(1)):
            return False
        elif char == "\\":
            emit((yield from _escaped(scan)))
        else:
            emit(escape(char))


def _next_visible(scan: Scanner) -> Wait[str]:
    yield from scan.spaces()
    return scan.read(1)


def _escaped(scan: Scanner) -> Wait[str]:
    """Reads what follows a backslash, as JSON. If that is no escape, the backslash stands for itself."""
    char = yield from scan.peek()
    if not char:
        return "\\"
    if char in '"\\/bfnrt':
        return "\\" + scan.read(1)
    if char == "'":
        return scan.read(1)
    if length := _HEX_DIGITS.get(char):
        digits = (yield from scan.peek(1 + length))[1:]
        if len(digits) == length and _HEX.fullmatch(digits) and (code := int(digits, 16)) <= 0x10FFFF:
            scan.read(1 + length)
            return f"\\u{digits[-4:]:0>4}" if code <= 0xFFFF else chr(code)
    return "\\\\"
