"""A request's JSON, read within limits and checked field by field."""

import codecs
import re
from typing import Any, TypeVar

import msgspec

from chatshim.api.complexity import check_values
from chatshim.errors import BadRequest

T = TypeVar("T")

_QUICK_TO_COUNT = 16_384

_decode = msgspec.json.Decoder().decode
_SURROGATE = re.compile(
    rb"(?P<valid>(?:\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})++)"
    rb"|\\u[dD][89a-fA-F][0-9a-fA-F]{2}|\xed[\xa0-\xbf][\x80-\xbf]"
)
_REPLACEMENT = "\ufffd".encode()


def mend_surrogates(data: bytes) -> bytes:
    """Returns JSON with U+FFFD for each half of a surrogate pair, which is left where an emoji was cut."""
    return _SURROGATE.sub(lambda found: found["valid"] or _REPLACEMENT, data)


def decode_json(data: bytes) -> Any:
    """Decodes JSON that may hold half a surrogate pair."""
    try:
        return _decode(data)
    except ValueError:
        return _decode(mend_surrogates(data))


def mend_json_text(text: str) -> str:
    """`mend_surrogates` for JSON that a body holds as a string, such as a call's arguments."""
    return mend_surrogates(text.encode()).decode() if "\\ud" in text or "\\uD" in text else text


def read_json(data: bytes, nesting: int) -> dict[str, Any]:
    check_values(data)
    try:
        body = decode_json(data.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise _too_deep(nesting) from None
    except ValueError as error:
        raise BadRequest(
            f"The request body is not valid JSON in UTF-8: {error}", code="invalid_json"
        ) from None
    if not isinstance(body, dict):
        raise BadRequest("The request body must be a JSON object.", code="invalid_json")
    if len(data) > _QUICK_TO_COUNT or _brackets(data) > nesting:
        check_nesting(body, nesting)
    return body


def _brackets(data: bytes) -> int:
    return data.count(b"[") + data.count(b"{")


def check_nesting(value: Any, limit: int) -> None:
    level: list[Any] = [[value]]
    for _ in range(limit + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise _too_deep(limit)


def _too_deep(limit: int) -> BadRequest:
    return BadRequest(f"The request is nested more than {limit} levels deep.", code="request_too_complex")


def checked(value: Any, kind: type[T], param: str = "") -> T:
    """The value as `kind`, or a 400 that names the field at fault. `param` is the value's own name."""
    if type(value) is kind:
        return value
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `")
        param = (param + place.rpartition("$")[2].rstrip("`")).lstrip(".")
        message = f"Invalid '{param}': {problem}." if param else f"Invalid request: {problem}."
        raise BadRequest(message, param or None, "invalid_value") from None


def is_set(value: Any) -> bool:
    """Null and empty values mean that a field is not set."""
    return bool(value) or isinstance(value, (int, float))
