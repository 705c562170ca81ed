"""A regex for each value of the `format` keyword. All that one matches is valid in its format."""

from typing import NamedTuple


class Format(NamedTuple):
    pattern: str
    simple: str | None = None
    """A pattern with few states, for use beside other keywords. It is valid up to `simple_length`."""
    simple_length: int | None = None


_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_YEAR = r"([1-9]\d{3}|0([1-9]\d\d|0([1-9]\d|0[1-9])))"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{_CLOCK})"

_N = r"\d{1,9}"
_HOURS = rf"T({_N}H({_N}M({_N}S)?)?|{_N}M({_N}S)?|{_N}S)"
_DURATION = rf"P(({_N}Y({_N}M({_N}D)?)?|{_N}M({_N}D)?|{_N}D)({_HOURS})?|{_HOURS}|{_N}W)"

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_HEX = "[0-9a-fA-F]"
_GROUP = _HEX + "{1,4}"


def _groups(most: int) -> str:
    return f"({_GROUP}(:{_GROUP}){{0,{most - 1}}})?" if most else ""


_IPV6 = "|".join(
    [
        f"{_GROUP}(:{_GROUP}){{7}}",
        f"::({_groups(7)}|([fF]{{4}}:)?{_IPV4})",
        *(f"({_GROUP}:){{{count}}}:{_groups(7 - count)}" for count in range(1, 8)),
    ]
)


def _label(longest: int) -> str:
    """Two hyphens in third and fourth place would announce Punycode."""
    edge, inner = "[a-zA-Z0-9]", "[a-zA-Z0-9-]"
    return f"{edge}(({inner}({inner}|({edge}{inner}|-{edge}){inner}{{0,{longest - 5}}})?)?{edge})?"


_HOSTNAME = rf"{_label(63)}(\.{_label(30)}){{0,6}}"
_SIMPLE_LABEL = "[a-zA-Z0-9](-?[a-zA-Z0-9])*"
_ATOM = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]"
_MAILBOX = (
    rf"({_ATOM}{{1,64}}|{_ATOM}{{1,24}}(\.{_ATOM}{{1,19}}){{1,2}}|{_ATOM}{{1,12}}(\.{_ATOM}{{1,12}}){{3,4}})"
)
_EMAIL = Format(
    rf"{_MAILBOX}@{_label(63)}(\.{_label(30)}){{1,4}}",
    rf"{_ATOM}+(\.{_ATOM}+)*@{_SIMPLE_LABEL}(\.{_SIMPLE_LABEL})+",
    66,
)
_HOST = Format(_HOSTNAME, rf"{_SIMPLE_LABEL}(\.{_SIMPLE_LABEL})*", 63)


def _uri(letters: str, *, relative: bool) -> Format:
    def chars(more: str) -> str:
        return f"([a-zA-Z0-9._~!$&'()*+,;={letters}{more}-]|%{_HEX}{_HEX})"

    def pattern(host: str) -> str:
        path = chars(":@/") + "*"
        authority = rf"//({chars(':')}*@)?{host}(:\d*)?(/{path})?"
        start = f"[a-zA-Z][a-zA-Z0-9+.-]*:({authority}|/?({chars(':@')}{path})?)"
        if relative:
            start = f"({start}|{authority}|/({chars(':@')}{path})?|({chars('@')}+(/{path})?)?)"
        return rf"{start}(\?{chars(':@/?')}*)?(#{chars(':@/?')}*)?"

    return Format(pattern(rf"({chars('')}*|\[({_IPV6})\])"), pattern(chars("") + "*"))


_POINTER = "(/([^~/]|~[01])*)*"
_VARIABLE = r"\w+(\.\w+)*(:[1-9]\d{0,3}|\*)?"
_TEMPLATE = rf"([!#$&(-;=?-\[\]_a-z~]|%{_HEX}{_HEX}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*"
_IRI_LETTERS = r"\u00A0-\uD7FF"

FORMATS: dict[str, Format | None] = {
    "date": Format(_DATE),
    "time": Format(_TIME),
    "date-time": Format(f"{_DATE}T{_TIME}"),
    "duration": Format(_DURATION),
    "uuid": Format(f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"),
    "ipv4": Format(_IPV4),
    "ipv6": Format(_IPV6),
    "hostname": _HOST,
    "idn-hostname": _HOST,
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "uri": _uri("", relative=False),
    "uri-reference": _uri("", relative=True),
    "iri": _uri(_IRI_LETTERS, relative=False),
    "iri-reference": _uri(_IRI_LETTERS, relative=True),
    "uri-template": Format(_TEMPLATE),
    "json-pointer": Format(_POINTER),
    "relative-json-pointer": Format(rf"(0|[1-9]\d{{0,8}})(#|{_POINTER})"),
    "regex": None,
}
