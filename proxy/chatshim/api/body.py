"""Decodes a request's JSON body, and checks the types of its fields."""

import codecs
import re
from typing import Annotated, Any, TypeVar

import msgspec

from chatshim.api.complexity import check_nesting, check_values, too_deep
from chatshim.errors import BadRequest

T = TypeVar("T")
Json = dict[str, Any]
NonEmpty = Annotated[str, msgspec.Meta(min_length=1)]

_SURROGATE = re.compile(
    rb"(?P<valid>(?:\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})++)"
    rb"|\\u[dD][89a-fA-F][0-9a-fA-F]{2}|\xed[\xa0-\xbf][\x80-\xbf]"
)
_REPLACEMENT = "\ufffd".encode()


def replace_lone_surrogates(json_text: str) -> str:
    """Repairs JSON that a body holds as a string, such as a call's arguments, as `read_json` does a body."""
    return _repaired(json_text.encode()).decode() if "\\ud" in json_text or "\\uD" in json_text else json_text


def _repaired(data: bytes) -> bytes:
    """Returns JSON with U+FFFD for each half of a surrogate pair, which is left where an emoji was cut."""
    return _SURROGATE.sub(lambda found: found["valid"] or _REPLACEMENT, data)


def _decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return msgspec.json.decode(_repaired(data))


def read_json(data: bytes, nesting: int) -> Json:
    """Returns the body as a JSON object, or raises a 400 if it is malformed or too complex."""
    check_values(data)
    try:
        body = _decode(data.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise too_deep(nesting) from None
    except ValueError as error:
        message = f"The request body is not valid JSON in UTF-8: {error}"
        raise BadRequest(message, code="invalid_json") from None
    if not isinstance(body, dict):
        raise BadRequest("The request body must be a JSON object.", code="invalid_json")
    check_nesting(body, nesting)
    return body


def checked(value: Any, kind: type[T], param: str = "", *, strict: bool = True) -> T:
    """Returns the value as `kind`, or raises a 400 that names the bad field. `param` names the value.

    Without `strict`, text may stand for a number, as it does in a URL.
    """
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `")
        param = (param + place.rpartition("$")[2].rstrip("`")).lstrip(".")
        message = f"Invalid '{param}': {problem}." if param else f"Invalid request: {problem}."
        raise BadRequest(message, param or None, "invalid_value") from None


def is_set(value: Any) -> bool:
    """Whether a field counts as set. Null and empty values do not; zero and false do."""
    return bool(value) or isinstance(value, (int, float))
