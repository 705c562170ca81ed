"""Finds the `model` fields of a multipart form as it arrives, and leaves its bytes as they are.

Servers differ in how they read an unusual form, so one could find a `model` field where chatshim finds
none. Only the syntax on which they agree is accepted.
"""

import re
from typing import NamedTuple

from chatshim.errors import BadRequest

MAX_PARTS = 2048
LOOKAHEAD = 16_384
"""A part's headers, and the value of a `model` field, must end within this many bytes of its boundary."""

_CONTENT_TYPE = re.compile(
    r'multipart/form-data(?:; *charset=[\w-]+)?; *boundary=("?)([\w\'()+,./:=?*-]{1,70})\1'
    r"(?:; *charset=[\w-]+)?",
    re.IGNORECASE | re.ASCII,
)
_OTHER_HEADERS = rb"(?:(?!content-disposition)[\w-]+:[^\r\n]*\r\n){0,16}"
_OTHER_PARAMETERS = rb"(?:;(?![^\w;]*name)[^;\r\n]*){0,16}"
_NAME = rb'; *name=("?)(?P<name>[\w.\[\]:/@+$ \x80-\xff-]*)\1'
_PART_HEADERS = re.compile(
    rb"\r\n%bcontent-disposition: *form-data%b%b%b\r\n%b\r\n"
    % (_OTHER_HEADERS, _OTHER_PARAMETERS, _NAME, _OTHER_PARAMETERS, _OTHER_HEADERS),
    re.IGNORECASE,
)


class ModelField(NamedTuple):
    value: bytes


class MultipartScanner:
    def __init__(self, content_type: str) -> None:
        if not (found := _CONTENT_TYPE.fullmatch(content_type)):
            raise _malformed("its Content-Type must be multipart/form-data, with one boundary")
        self._boundary = b"--" + found[2].encode()
        self._part_start = re.compile(re.escape(self._boundary) + rb"(?=\s)")
        self._model_value = re.compile(rb"[^\r\n]*(?=\r\n%b)" % re.escape(self._boundary))
        self._held = b""
        self._parts = 0

    def model_part(self) -> list[bytes | ModelField]:
        """Returns an empty `model` field, to put before a form that has none."""
        headers = b'\r\nContent-Disposition: form-data; name="model"\r\n\r\n'
        return [self._boundary + headers, ModelField(b""), b"\r\n"]

    def feed(self, chunk: bytes, *, is_last: bool) -> list[bytes | ModelField]:
        """Returns the bytes that are now checked, with the value of each `model` field set apart."""
        data = self._held + chunk
        checked = len(data) if is_last else max(len(data) - LOOKAHEAD, 0)
        pieces: list[bytes | ModelField] = []
        start = 0
        for part in self._part_start.finditer(data):
            if part.start() >= checked:
                break
            if value := self._read_part(data, part):
                pieces += [data[start : value.start()], ModelField(value[0])]
                start = value.end()
        end = max(start, checked)
        self._held = data[end:]
        return [*pieces, data[start:end]]

    def _read_part(self, data: bytes, part: re.Match[bytes]) -> re.Match[bytes] | None:
        """Checks a part's headers. Returns its value if it is a `model` field."""
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise _malformed(f"it has more than {MAX_PARTS} parts")
        limit = part.start() + LOOKAHEAD
        if not (headers := _PART_HEADERS.match(data, part.end(), limit)):
            raise _malformed("each part needs one 'Content-Disposition: form-data; name=\"NAME\"' line")
        if self._part_start.search(headers[0]):
            raise _malformed("a part's headers hold the boundary")
        if headers["name"].strip().lower() != b"model":
            return None
        value = self._model_value.match(data, headers.end(), limit)
        if not value or self._part_start.search(data, value.start(), value.end() + 1):
            raise _malformed("its 'model' must be one line of text")
        return value


def _malformed(reason: str) -> BadRequest:
    return BadRequest(f"The form cannot be read: {reason}.", code="invalid_form")
