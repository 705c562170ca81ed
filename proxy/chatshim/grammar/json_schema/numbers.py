"""Builds the grammar of the numbers that a normalized schema allows."""

import math
from collections.abc import Iterator
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

from chatshim.grammar.ir.automaton import combine, unfolded
from chatshim.grammar.ir.nodes import (
    ANY_TEXT,
    EMPTY,
    NOTHING,
    Chars,
    Node,
    Rule,
    choice,
    one_of,
    optional,
    repeat,
    sequence,
)
from chatshim.grammar.json_schema.normalized import Bound, NormalizedSchema, kind_of
from chatshim.grammar.limits import Budget

MAX_DIGITS = 40
"""The most digits on each side of the point, unless a bound has more. It stops a model that loops."""

_MAX_LISTED = 256
_STEPS_PER_NUMBER = 300_000
_MAX_EXPONENT = 307  # of a finite double
_SMALL_POWER = -4  # from here down, people and programs write an exponent
_SIGNIFICANT = 15  # the digits that a double tells apart, so that a client sees an exclusive bound kept
_EXACT = Context(prec=1000)


def _digit(low: int, high: int) -> Node:
    if low >= high:
        return sequence(str(low)) if low == high else NOTHING
    return Chars(((48 + low, 48 + high),))


@lru_cache(maxsize=1024)
def _digits(low: int, high: int | None) -> Node:
    return repeat(_digit(0, 9), low, high)


@lru_cache(maxsize=1024)
def _any_digits(low: int, cap: int | None) -> Node:
    """Returns digits whose count is capped only to stop a model that loops. A regex drops the cap."""
    if cap is None:
        return _digits(low, None)
    return Rule("digits", _digits(low, cap), _digits(low, None), is_compact=True)


_FRACTION = optional(".", _any_digits(1, MAX_DIGITS))
_WHOLE = sequence(optional("-"), choice("0", sequence(_digit(1, 9), _any_digits(0, MAX_DIGITS - 1))))
_EXPONENT = optional(one_of("eE"), optional(one_of("+-")), optional(_digit(0, 2)), _digits(1, 2))
INTEGER = Rule("integer", _WHOLE)
NUMBER = Rule("number", sequence(INTEGER, _FRACTION, _EXPONENT))
_NOT_WHOLE = sequence(ANY_TEXT, ".", repeat("0"), _digit(1, 9), _digits(0, None))


def in_order(low: Bound | None, number: Decimal | None, high: Bound | None) -> bool:
    bounds = filter(None, (low, None if number is None else Bound(number), high))
    return all(a.value < b.value or (a == b and not a.exclusive) for a, b in pairwise(bounds))


def listed(schema: NormalizedSchema) -> list[Decimal] | None:
    """Returns the multiples between the bounds, if they are few."""
    if not (schema.low and schema.high and (step := _step(schema))):
        return None
    first, last = math.ceil(Fraction(schema.low.value) / step), math.floor(Fraction(schema.high.value) / step)
    if last - first > _MAX_LISTED:
        return None
    return [_EXACT.divide(count * step.numerator, step.denominator) for count in range(first, last + 1)]


def number(schema: NormalizedSchema, budget: Budget, *, multiples: bool = True) -> Node:
    """Returns the numbers' grammar. Without `multiples`, only kind, bounds and excluded values count."""
    whole = "fraction" not in schema.kinds
    step = _step(schema) if multiples else Fraction(1) if whole else None
    places = None if step is None else _places(step)
    effort = budget.part(_STEPS_PER_NUMBER)
    wanted = [_NOT_WHOLE] if multiples and "integer" not in schema.kinds else []
    unwanted = [_multiples(Fraction(each), effort) for each, met in schema.multiples if multiples and not met]
    if step and places is not None and step != Fraction(1, 10**places):
        wanted.append(_multiples(step, effort))
    holes = sorted({Decimal(value) for value in schema.excluded if kind_of(value) in ("integer", "fraction")})
    edges = [Bound(hole, exclusive=True) for hole in holes if in_order(schema.low, hole, schema.high)]
    plain = bool(wanted or unwanted)
    spans = list(zip([schema.low, *edges], [*edges, schema.high], strict=True))
    for bound in filter(None, (*edges, schema.low, schema.high)):
        budget.spend(10 * len(f"{bound.value:f}") + 200)
    node = choice(*(_between(low, high, places, whole, plain) for low, high in spans))
    if not plain:
        return node
    automaton = combine([node, *wanted, *unwanted], effort)
    exact = automaton.language({frozenset(range(1 + len(wanted)))}, effort)
    return Rule("multiple", exact, looser=node)


def _step(schema: NormalizedSchema) -> Fraction | None:
    steps = [Fraction(step) for step, met in schema.multiples if met]
    if "fraction" not in schema.kinds:
        steps.append(Fraction(1))
    if not steps:
        return None
    return Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))


def _places(step: Fraction) -> int:
    return next(places for places in range(1000) if 10**places % step.denominator == 0)


def _multiples(step: Fraction, budget: Budget) -> Node:
    """Returns the multiples of `step`, by long division. A state is the remainder and the decimals read."""
    places = _places(step)
    modulus = int(step * 10**places)

    def moves(state: tuple[int, int | None]) -> Iterator[tuple[Node, tuple[int, int | None] | None]]:
        remainder, read = state
        if remainder * 10 ** (places - (read or 0)) % modulus == 0:
            yield repeat("0") if read == places else EMPTY, None
        if read is None:
            yield sequence("."), (remainder, 0)
        for digit in range(10 * (read != places)):
            yield (
                _digit(digit, digit),
                ((remainder * 10 + digit) % modulus, None if read is None else read + 1),
            )

    start: tuple[int, int | None] = (0, None)
    return sequence(optional("-"), unfolded(start, moves, budget))


@lru_cache(maxsize=256)
def _between(low: Bound | None, high: Bound | None, places: int | None, whole: bool, plain: bool) -> Node:
    """Returns the numbers in bounds. `plain` keeps the automaton small: no exponent, no cap on digits."""
    if not (low or high or plain) and (whole or places is None):
        return INTEGER if whole else NUMBER
    if not in_order(low, None, high):
        return NOTHING
    zero, tiny = Bound(Decimal(0)), Bound(Decimal(0), exclusive=True)
    above = (low if low and low.value >= 0 else zero, high)
    below = (_mirrored(high) if high and high.value < 0 else tiny, low and _mirrored(low))
    syntax = _NumberSyntax(places, whole, plain)
    if low and high and low.value < 0 and _mirrored(low) == high:
        body = sequence(optional("-"), syntax.unsigned(*above))
    else:
        body = choice(syntax.unsigned(*above), sequence("-", syntax.unsigned(*below)))
    # A bound such as 5e-324 nests a group for each decimal.
    return Rule("number", body, looser=NUMBER if places is None and not plain else None)


def _mirrored(bound: Bound) -> Bound:
    return Bound(bound.value.copy_negate(), bound.exclusive)


class _NumberSyntax:
    def __init__(self, places: int | None, whole: bool, plain: bool) -> None:
        self.places = places
        self.whole = whole
        self.plain = plain

    def unsigned(self, low: Bound, high: Bound | None) -> Node:
        if not in_order(low, None, high):
            return NOTHING
        powers = NOTHING if self.plain or self.places is not None else _scientific(low, high)
        longest = max(MAX_DIGITS, low.value.adjusted() + 2)
        if high and high.value.adjusted() >= 2 * longest and not self.plain:
            high = None
        first, first_decimals = self._nearest(low, high, 1)
        last, last_decimals = self._nearest(high, low, -1) if high else (None, None)
        if last is not None and (first, first_decimals) > (last, last_decimals or ""):
            return NOTHING
        if self.whole:
            return self._wholes(first, last, longest)
        if first == last:
            return choice(sequence(str(first), self._point(first_decimals, last_decimals)), powers)
        inner = self._wholes(first + bool(first_decimals), None if last is None else last - 1, longest)
        return choice(
            sequence(str(first), self._point(first_decimals, None)) if first_decimals else NOTHING,
            sequence(inner, self._point("", None)),
            NOTHING if last is None else sequence(str(last), self._point("", last_decimals)),
            powers,
        )

    def _nearest(self, bound: Bound, other: Bound | None, inwards: int) -> tuple[int, str]:
        """Returns the whole part and the decimals of the first number inside a bound."""
        places = self.places
        if places is None:
            places = max(0, -int(bound.value.as_tuple().exponent))
            if bound.exclusive:
                gap = _EXACT.subtract(other.value, bound.value).adjusted() if other else 0
                places = max(places, _SIGNIFICANT - 1 - bound.value.adjusted(), 3 - gap if gap < 0 else 0)
        scaled = Fraction(bound.value) * 10**places * inwards
        units = (math.floor(scaled) + 1 if bound.exclusive else math.ceil(scaled)) * inwards
        whole, decimals = divmod(units, 10**places)
        return whole, str(decimals).zfill(places).rstrip("0")

    def _wholes(self, first: int, last: int | None, longest: int) -> Node:
        if last is not None and last < first:
            return NOTHING
        start, end = str(first), str(last)
        if last is not None and len(start) == len(end):
            return _same_length(start, end)
        from_power = start == "1".ljust(len(start), "0")
        shortest = len(start) + (not from_power and first > 0)
        most = len(end) - 2 if last is not None else None if self.plain else longest - 1
        return choice(
            NOTHING if from_power else _same_length(start, "9" * len(start) if first else "0"),
            sequence(_digit(1, 9), (_any_digits if last is None else _digits)(shortest - 1, most)),
            NOTHING if last is None else _same_length("1".ljust(len(end), "0"), end),
        )

    def _point(self, low: str, high: str | None) -> Node:
        """Returns a point and decimals from `low` to `high`. Both are optional if `low` is empty."""
        decimals = sequence(".", self._decimals(low, high, 0))
        return decimals if low else optional(decimals)

    def _decimals(self, low: str, high: str | None, read: int) -> Node:
        """Returns one or more decimals from `low` to `high`, after `read` of them."""
        if high == "" or read == self.places:
            return repeat("0", 1, None if self.plain else MAX_DIGITS if self.places is None else 2)
        if not low and high is None:
            return self._free(1, read)
        first, last = int(low[:1] or 0), 9 if high is None else int(high[0])
        options = [sequence(_digit(first + bool(low), last - (high is not None)), self._free(0, read + 1))]
        for digit in dict.fromkeys([first] * bool(low) + [last] * (high is not None)):
            lower = low[1:] if digit == first else ""
            rest = self._decimals(lower, high[1:] if high and digit == last else None, read + 1)
            options.append(sequence(str(digit), rest if lower else optional(rest)))
        return choice(*options)

    def _free(self, least: int, read: int) -> Node:
        if self.places is not None:
            return _digits(least, self.places - read)
        return _any_digits(least, None if self.plain else MAX_DIGITS)


def _same_length(low: str, high: str) -> Node:
    if low == high:
        return sequence(low)
    first, last, rest = int(low[0]), int(high[0]), len(low) - 1
    if first == last:
        return sequence(low[0], _same_length(low[1:], high[1:]))
    from_zeros, to_nines = low[1:] == "0" * rest, high[1:] == "9" * rest
    return choice(
        NOTHING if from_zeros else sequence(low[0], _same_length(low[1:], "9" * rest)),
        sequence(_digit(first + (not from_zeros), last - (not to_nines)), _digits(rest, rest)),
        NOTHING if to_nines else sequence(high[0], _same_length("0" * rest, high[1:])),
    )


def _scientific(low: Bound, high: Bound | None) -> Node:
    """Returns the numbers between the bounds in scientific notation, such as 1.5e-07.

    A power of ten that a bound cuts is included only where this notation is the usual one.
    """
    if high and not high.value:
        return NOTHING
    first = max(low.value.adjusted() + 1, -_MAX_EXPONENT) if low.value else -_MAX_EXPONENT
    last = min(high.value.adjusted() - 1 - high.exclusive, _MAX_EXPONENT) if high else _MAX_EXPONENT
    edges = sorted({first - 1, last + 1, last + 2})
    return choice(
        sequence(_digit(1, 9), _FRACTION, _exponent(first, last)),
        *(_cut_power(low, high, power) for power in edges if -_MAX_EXPONENT <= power <= _SMALL_POWER),
    )


def _cut_power(low: Bound, high: Bound | None, power: int) -> Node:
    least, most = (end and Bound(end.value.scaleb(-power, _EXACT), end.exclusive) for end in (low, high))
    mantissa = _NumberSyntax(None, whole=False, plain=False).unsigned(
        least if least and least.value >= 1 else Bound(Decimal(1)),
        most if most and most.value < 10 else Bound(Decimal(10), exclusive=True),
    )
    return sequence(mantissa, _exponent(power, power))


def _exponent(first: int, last: int) -> Node:
    wholes = _NumberSyntax(0, whole=True, plain=False)._wholes
    signed = choice(
        sequence("-", optional("0"), wholes(max(1, -last), -first, 3)),
        sequence(optional("+"), optional("0"), wholes(max(0, first), last, 3)),
    )
    return sequence(one_of("eE"), signed)
