"""A request's JSON, read within limits and checked field by field."""

import codecs
from typing import Any, TypeVar

import msgspec

from chatshim.errors import BadRequest

T = TypeVar("T")

MAX_CONTAINERS = 2_000_000
_QUICK_TO_COUNT = 16_384

_decode = msgspec.json.Decoder().decode


def read_json(data: bytes, nesting: int) -> dict[str, Any]:
    if len(data) > MAX_CONTAINERS and _brackets(data) > MAX_CONTAINERS:
        raise BadRequest(
            f"The request holds more than {MAX_CONTAINERS} brackets.", code="request_too_complex"
        )
    try:
        body = _decode(data.removeprefix(codecs.BOM_UTF8))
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
