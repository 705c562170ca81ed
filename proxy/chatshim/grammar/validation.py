"""Checks a reply against the client's own schema, in bounded time.

jsonschema-rs holds the GIL while it works, so nothing can interrupt it: whatever could take long is
measured before it is asked for.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from itertools import accumulate
from typing import Any

import jsonschema_rs
import msgspec

from chatshim.concurrency.interrupts import checkpoint
from chatshim.grammar.json_schema.document import (
    DRAFT_2019,
    DRAFT_2020,
    META_SCHEMAS,
    UNEVALUATED,
    Document,
    Subschema,
    draft_of,
    subschemas,
)
from chatshim.grammar.limits import MAX_DEPTH, Budget, SchemaError
from chatshim.grammar.matching.patterns import (
    DFA_BYTES,
    NATIVE_STEPS,
    TOO_SLOW,
    Matcher,
    PatternKeyword,
    in_time,
    string_validator,
)
from chatshim.json_values import json_members, json_pointer

MAX_KEY_PATTERN_BYTES = 16_000_000
"""The most memory for one schema's `patternProperties`, which only jsonschema-rs's own engine can run."""

_MAX_VISITS = 20_000
_MAX_UNEVALUATED_NESTING = 6
_LONGEST_MESSAGE = 300
_LOGIC = ("allOf", "anyOf", "oneOf", "if")

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_STRINGS_AND_SCALARS = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\[\]{}"]++')


@cache
def _builder(draft: int) -> Callable[..., jsonschema_rs.Validator]:
    kind, code = {
        4: (jsonschema_rs.Draft4Validator, jsonschema_rs.Draft4),
        6: (jsonschema_rs.Draft6Validator, jsonschema_rs.Draft6),
        7: (jsonschema_rs.Draft7Validator, jsonschema_rs.Draft7),
        DRAFT_2019: (jsonschema_rs.Draft201909Validator, jsonschema_rs.Draft201909),
        DRAFT_2020: (jsonschema_rs.Draft202012Validator, jsonschema_rs.Draft202012),
    }[draft]
    # Whoever writes `uuid` under an older draft means what the later ones say.
    newer = set(jsonschema_rs.known_formats(jsonschema_rs.Draft202012)) - set(
        jsonschema_rs.known_formats(code)
    )
    formats = {name: string_validator("format", name).is_valid for name in newer}
    return partial(kind, formats=formats or None, validate_formats=True, offline=True)


def _validator(
    schema: dict[str, Any], draft: int, matcher: Callable[[str], Matcher]
) -> jsonschema_rs.Validator:
    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=1000, dfa_size_limit=DFA_BYTES)
    keywords = {"pattern": partial(PatternKeyword, matcher)}
    return _builder(draft)(schema, pattern_options=options, keywords=keywords)


class _KeyPatterns:
    """Estimates the memory and time that a schema's `patternProperties` cost jsonschema-rs."""

    def __init__(self, document: Document, matcher: Callable[[str], Matcher]) -> None:
        self.bytes = self._regular_width = self._other_width = 0
        seen: set[str] = set()
        for sub in document.by_id.values():
            patterned = sub.schema.get("patternProperties")
            for source in patterned if isinstance(patterned, dict) else ():
                try:
                    self._add(matcher(source), is_new=source not in seen)
                except SchemaError as error:
                    raise SchemaError(f"{sub.place}/patternProperties: {error}") from None
                seen.add(source)

    def _add(self, matcher: Matcher, *, is_new: bool) -> None:
        if matcher.is_regular:
            self._regular_width += matcher.width
        else:
            self._other_width += matcher.width
        self.bytes += is_new * (matcher.automaton_bytes + DFA_BYTES + 500 * len(matcher.source))
        if self.bytes > MAX_KEY_PATTERN_BYTES:
            raise SchemaError(
                f"the patterns for keys would take over {MAX_KEY_PATTERN_BYTES:,} bytes to check. "
                "Use fewer of them, or smaller repeat counts"
            )

    def are_quick_on(self, instance: Any) -> bool:
        """Returns whether the keys are quick to match. A lookaround takes quadratic time at worst."""
        lengths = [len(key) for key, _ in json_members(instance)] if self.bytes else []
        steps = self._regular_width * sum(lengths) + self._other_width * sum(n * n for n in lengths)
        return steps <= 10 * NATIVE_STEPS


def _check_against_meta_schema(sub: Subschema, draft: int) -> None:
    try:
        jsonschema_rs.meta.validate(sub.schema | {"$schema": META_SCHEMAS[draft]})
    except ValueError as error:
        raise SchemaError(_described(_schema_mistake(error), sub.place)) from None


def _schema_mistake(error: ValueError) -> ValueError:
    """Returns the mistake in a schema that lies behind an error from its meta-schema.

    A meta-schema allows a keyword's forms with `anyOf`, which the client never wrote. The form that was
    meant is the one whose failure lies deepest, and is not merely of another type.
    """
    if not isinstance(error, jsonschema_rs.ValidationError):
        return error
    kinds = jsonschema_rs.ValidationErrorKind
    while isinstance(error.kind, kinds.AnyOf):
        error = max(
            (failures[0] for failures in error.kind.context),
            key=lambda failure: (
                len(failure.instance_path),
                not isinstance(failure.kind, kinds.Type),
                not isinstance(failure.kind, kinds.Enum),
            ),
        )
    if isinstance(error.kind, kinds.Enum):  # The library's own message lists only two of the options.
        value, options = (msgspec.json.encode(part).decode() for part in (error.instance, error.kind.options))
        error.message = f"{value} is not one of {options}"
    return error


def _as_written(literal: str) -> float:
    """Reads a large float such as 1e23 as an exact integer, and not as the double nearest to it."""
    number = float(literal)
    return int(Decimal(literal)) if abs(number) >= 2**53 else number


class SchemaValidator:
    """A schema that is known to be well formed, and the means to check replies against it."""

    def __init__(self, schema: dict[str, Any], budget: Budget) -> None:
        schema = msgspec.json.Decoder(float_hook=_as_written).decode(msgspec.json.encode(schema))
        declared = draft_of(schema.pop("$schema", None))
        matcher = cache(partial(Matcher, budget=budget))
        errors = []
        # Without a declared draft, older syntax such as a list in `items` is read as it was meant.
        for draft in [declared] if declared else [DRAFT_2020, 7, 4]:
            self.document = Document(schema, draft, budget, _check_against_meta_schema)
            _check_nesting(self.document.root, self.document, 0)
            self._key_patterns = _KeyPatterns(self.document, matcher)
            self.automaton_bytes = self._key_patterns.bytes
            try:
                self.validator = _validator(schema, draft, matcher)
                return
            except ValueError as error:
                checkpoint()  # The validator turns any exception in a keyword into its own.
                errors.append(error)
        for sub in list(self.document.by_id.values()):
            self.document.referenced(sub)  # A bad reference has a clearer message than the library's.
        raise SchemaError(_described(_schema_mistake(errors[0]), "#"))

    def find_error(self, text: str) -> str | None:
        try:
            instance = _decode(text)
        except (ValueError, RecursionError, ArithmeticError) as error:
            return f"it is not valid JSON ({error})"
        if text.count("[") + text.count("{") > MAX_DEPTH and _depth(text) > MAX_DEPTH:
            return f"it is nested more than {MAX_DEPTH} deep"
        if not self._key_patterns.are_quick_on(instance):
            return TOO_SLOW
        try:
            if (valid := in_time(lambda: self.validator.is_valid(instance))) is None:
                return TOO_SLOW
            if not valid and self._is_cheap_to_explain(instance):
                self.validator.validate(instance)
        except ValueError as error:
            checkpoint()
            return _described(error, "")
        return None if valid else "it does not match the schema"

    def _is_cheap_to_explain(self, instance: Any) -> bool:
        """Returns whether jsonschema-rs can quickly say why the instance is invalid.

        `is_valid` remembers each reference's result, but `validate` follows every path afresh.
        """
        visits: list[tuple[Subschema, Any]] = [(self.document.root, instance)]
        for sub, value in visits:
            checkpoint()
            if len(visits) > _MAX_VISITS:
                return False
            visits += [(target, value) for target in self.document.referenced(sub)]
            for keyword, key, held in subschemas(sub.schema):
                visits += [(self.document.by_id[id(held)], part) for part in _reached(keyword, key, value)]
        return True


def _reached(keyword: str, key: str | int | None, value: Any) -> list[Any]:
    """Returns the parts of a value to which the subschema under this keyword may be applied."""
    if keyword in ("definitions", "$defs"):
        return []
    if keyword == "properties":
        return [value[key]] if isinstance(value, dict) and key in value else []
    if keyword == "propertyNames":
        return list(value) if isinstance(value, dict) else []
    if keyword.endswith("Properties"):
        return list(value.values()) if isinstance(value, dict) else []
    if keyword.lower().endswith("items") or keyword == "contains":
        return [] if not isinstance(value, list) else value[key : key + 1] if isinstance(key, int) else value
    return [value]


def _check_nesting(sub: Subschema, document: Document, nesting: int) -> None:
    """Refuses deeply nested `unevaluated` keywords, since each one checks all that is under it again."""
    words = sub.schema.keys()
    nesting += not (words.isdisjoint(UNEVALUATED) or words.isdisjoint(_LOGIC))
    if nesting > _MAX_UNEVALUATED_NESTING:
        raise SchemaError(f"{sub.place}: unevaluated keywords are nested more than {nesting - 1} deep")
    for _, _, held in subschemas(sub.schema):
        _check_nesting(document.by_id[id(held)], document, nesting)


def _depth(text: str) -> int:
    return max(
        accumulate(1 if bracket in "[{" else -1 for bracket in _STRINGS_AND_SCALARS.sub("", text)), default=0
    )


def _described(error: ValueError, top: str) -> str:
    place = top + json_pointer(*getattr(error, "instance_path", ()))
    message = str(getattr(error, "message", error)).rpartition(f"'pattern': {SchemaError.__name__}: ")[2]
    if len(message) > _LONGEST_MESSAGE:  # the value comes first and the reason last
        message = f"{message[: _LONGEST_MESSAGE // 3]} ... {message[-2 * _LONGEST_MESSAGE // 3 :]}"
    return f"{place[:_LONGEST_MESSAGE]}: {message}" if place else message
