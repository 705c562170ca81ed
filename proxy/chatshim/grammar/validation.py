"""Checks a reply against the client's own schema, in bounded time.

jsonschema-rs holds the GIL while it works, so nothing can interrupt it: whatever could take long is
measured before it is asked for.
"""

import re
import time
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import msgspec

from chatshim.grammar.document import (
    DRAFT_2019,
    DRAFT_2020,
    META_SCHEMAS,
    REFERENCES,
    UNEVALUATED,
    Document,
    Site,
    draft_of,
    pointer,
    subschemas,
)
from chatshim.grammar.limits import MAX_DEPTH, Budget, SchemaError
from chatshim.grammar.matching import TimedPattern, clock, string_validator

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_PATTERN_SECONDS = 0.1
_MAX_VISITS = 20_000
_MAX_UNEVALUATED_NESTING = 6
_LONGEST_MESSAGE = 300
_LOGIC = ("allOf", "anyOf", "oneOf", "if")

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_STRINGS_AND_SCALARS = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\[\]{}"]++')


@cache
def _builder(draft: int) -> Callable[..., "Validator"]:
    import jsonschema_rs as library

    kind, code = {
        4: (library.Draft4Validator, library.Draft4),
        6: (library.Draft6Validator, library.Draft6),
        7: (library.Draft7Validator, library.Draft7),
        DRAFT_2019: (library.Draft201909Validator, library.Draft201909),
        DRAFT_2020: (library.Draft202012Validator, library.Draft202012),
    }[draft]
    # Whoever writes `uuid` under an older draft means what the later ones say.
    newer = set(library.known_formats(library.Draft202012)) - set(library.known_formats(code))
    formats = {name: string_validator("format", name).is_valid for name in newer}
    return partial(kind, formats=formats or None, validate_formats=True, offline=True)


def _validator(schema: dict[str, Any], draft: int) -> "Validator":
    import jsonschema_rs

    try:
        return _builder(draft)(schema, pattern_options=jsonschema_rs.RegexOptions())
    except jsonschema_rs.ValidationError:
        options = jsonschema_rs.FancyRegexOptions(backtrack_limit=1000)
        return _builder(draft)(schema, pattern_options=options, keywords={"pattern": TimedPattern})


def _check_form(site: Site, draft: int) -> None:
    import jsonschema_rs

    try:
        jsonschema_rs.meta.validate(site.schema | {"$schema": META_SCHEMAS[draft]})
    except ValueError as error:
        raise SchemaError(_described(error, site.place)) from None


def _as_written(spelling: str) -> float:
    """The validator would take a large float, such as 1e23, for the double nearest to it."""
    number = float(spelling)
    return int(Decimal(spelling)) if abs(number) >= 2**53 else number


class Checker:
    """A schema that is known to be well formed, and the means to check replies against it."""

    def __init__(self, schema: dict[str, Any], budget: Budget) -> None:
        schema = msgspec.json.Decoder(float_hook=_as_written).decode(msgspec.json.encode(schema))
        declared = draft_of(schema.pop("$schema", None))
        errors = []
        # Without a declared draft, older spellings such as a list in `items` are read as they were meant.
        for draft in [declared] if declared else [DRAFT_2020, 7, 4]:
            self.document = Document(schema, draft, budget, _check_form)
            _check_nesting(self.document.root, self.document, 0)
            try:
                self.validator = _validator(schema, draft)
                return
            except ValueError as error:
                errors.append(error)
        for site in list(self.document.sites.values()):
            for keyword in filter(site.schema.__contains__, REFERENCES):
                self.document.target(site, keyword)
        raise SchemaError(_described(errors[0], "#"))

    def fault(self, text: str) -> str | None:
        try:
            instance = _decode(text)
        except (ValueError, RecursionError, ArithmeticError) as error:
            return f"it is not valid JSON ({error})"
        if text.count("[") + text.count("{") > MAX_DEPTH and _depth(text) > MAX_DEPTH:
            return f"it is nested more than {MAX_DEPTH} deep"
        clock.deadline, clock.late = time.thread_time() + _PATTERN_SECONDS, False
        try:
            valid = self.validator.is_valid(instance)
            if clock.late:
                return "the schema's patterns take too long to check"
            if not valid and self._is_cheap_to_explain(instance):
                self.validator.validate(instance)
        except ValueError as error:
            return _described(error, "")
        return None if valid else "it does not match the schema"

    def _is_cheap_to_explain(self, instance: Any) -> bool:
        """A verdict remembers each reference's result, but an explanation follows every path afresh."""
        visits: list[tuple[Site, Any]] = [(self.document.root, instance)]
        for site, value in visits:
            if len(visits) > _MAX_VISITS:
                return False
            for keyword in filter(site.schema.__contains__, REFERENCES):
                if isinstance(target := self.document.target(site, keyword), Site):
                    visits.append((target, value))
            for keyword, key, held in subschemas(site.schema):
                visits += [(self.document.sites[id(held)], part) for part in _reached(keyword, key, value)]
        return True


def _reached(keyword: str, key: str | int | None, value: Any) -> list[Any]:
    """The parts of a value to which a subschema may be applied."""
    if keyword in ("definitions", "$defs"):
        return []
    if keyword == "properties":
        return [value[key]] if isinstance(value, dict) and key in value else []
    if keyword.endswith("Properties") or keyword == "propertyNames":
        return (
            list(value.values() if keyword != "propertyNames" else value) if isinstance(value, dict) else []
        )
    if keyword.lower().endswith("items") or keyword == "contains":
        return [] if not isinstance(value, list) else value[key : key + 1] if isinstance(key, int) else value
    return [value]


def _check_nesting(site: Site, document: Document, nesting: int) -> None:
    """Each `unevaluated` keyword beside an applicator checks all that is under it again."""
    words = site.schema.keys()
    nesting += not (words.isdisjoint(UNEVALUATED) or words.isdisjoint(_LOGIC))
    if nesting > _MAX_UNEVALUATED_NESTING:
        raise SchemaError(f"{site.place}: unevaluated keywords are nested more than {nesting - 1} deep")
    for _, _, held in subschemas(site.schema):
        _check_nesting(document.sites[id(held)], document, nesting)


def _depth(text: str) -> int:
    return max(
        accumulate(1 if bracket in "[{" else -1 for bracket in _STRINGS_AND_SCALARS.sub("", text)), default=0
    )


def _described(error: ValueError, top: str) -> str:
    place = top + pointer(*getattr(error, "instance_path", ()))
    message = str(getattr(error, "message", error)).rpartition(f"'pattern': {SchemaError.__name__}: ")[2]
    if len(message) > _LONGEST_MESSAGE:  # the value comes first and the reason last
        message = f"{message[: _LONGEST_MESSAGE // 3]} ... {message[-2 * _LONGEST_MESSAGE // 3 :]}"
    return f"{place[:_LONGEST_MESSAGE]}: {message}" if place else message
