"""Recognises the tags of tool calls, in any family's syntax and even when they are misspelt.

A tag is known by its role, which is where it stands in the families' patterns. The readers of calls ask
only for roles, so a tag that is doubled, misspelt or borrowed from another family needs no rule of its own.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from chatshim.parsers.families import HARMONY_CALLS, TOOL_FAMILIES
from chatshim.parsers.scanner import SPACE, Scanner, Wait
from chatshim.parsers.syntax import CallSyntax, Code, Tags, ToolFamily

_NAME = re.compile(r"[\w|｜‖▁:/.-]*")
_OPENING = re.compile(r"[<\[]([\w|｜‖▁:/.-]+)")
_PLAIN_TAG = re.compile(rf"[{SPACE}]*+(<({_NAME.pattern})(?:=(\w+))?>)")
"""Most tags are like this and have arrived whole, which one match shows."""
_LONGEST_NAME = 48
_SIMILAR = 0.8
_SHORTEST_PREFIX = 5
_KEY_ATTRIBUTES = re.compile(r"[^<>\n]*")
_ATTRIBUTES = re.compile(r"[^<>\n{(]*")
_LABEL = re.compile(r"""(?:\s+\w+\s*=|=\w+=(?=")|\s*=)?\s*(?:"(.*?)(?:"|$)|'(.*?)(?:'|$)|(.*))""")
_TIDY = re.compile(r"""(?:\s*+\w*+\s*+=\s*+(?:(?:name=)?"[^"]*+"|[^"\s]*+))*+[\s/]*+""")
"""Attributes that cannot have run on into a value."""
_IS_STRING = re.compile(r' string="(true|false)"')
_CLOSING = re.compile(r"^\W?/|(?<![a-z])end(?![a-z])", re.IGNORECASE)


class Role(Enum):
    CALL = auto()
    ID = auto()
    """Stands before a call's id."""
    SEPARATOR = auto()
    """Stands between two parts of a call, such as its name and its arguments."""
    KEY = auto()
    KEY_END = auto()
    VALUE = auto()
    VALUE_END = auto()
    CALL_END = auto()


class _Meaning(NamedTuple):
    role: Role | None = None
    is_own: bool = False
    notation: Tags | None = None


class Tag(NamedTuple):
    text: str
    name: str
    label: str
    """The tool's name or the key that the tag holds, as in `<function=f>` or `<parameter name="k">`."""
    role: Role | None
    """None for a tag that no family has."""
    is_own: bool
    """The model's own family has it."""
    notation: Tags | None
    """The notation of arguments that it belongs to."""

    @property
    def closes(self) -> bool:
        return self.role is Role.CALL_END or bool(_CLOSING.search(self.name))

    @property
    def is_string(self) -> bool | None:
        """What a DeepSeek tag says of its value."""
        return flag[1] == "true" if (flag := _IS_STRING.search(self.text)) else None


class Markup:
    """The tags of all families, as one family's model may write them."""

    def __init__(self, family: ToolFamily) -> None:
        self.family = family
        words = (word for syntax in family.syntaxes for word in (*syntax.opening[:1], *syntax.middle))
        self.words = [word for word in words if len(word) > 2 and word[0] not in "<[$"]
        """What the family writes round a name besides tags, such as `Action:` or `>>>`."""
        self.quote = ""
        """The marker that encloses unescaped strings, in the family or else in another."""
        self._by_name: dict[str, _Meaning] = {}
        self._by_letters: dict[str, _Meaning] = {}
        for each in (family, *(other for other in TOOL_FAMILIES.values() if other is not HARMONY_CALLS)):
            for syntax in each.syntaxes:
                if isinstance(syntax.arguments, Code):
                    self.quote = self.quote or syntax.arguments.quote
                for name, role in _roles(syntax):
                    notation = syntax.arguments if isinstance(syntax.arguments, Tags) else None
                    meaning = self._by_name.setdefault(name, _Meaning(role, each is family, notation))
                    self._by_letters.setdefault(_letters(name), meaning)
        self._nearest = lru_cache(maxsize=1024)(self._find_nearest)

    def read(self, scan: Scanner) -> Wait[Tag | None]:
        """Consumes the tag that comes next, after any space. If none does, nothing is consumed.

        A tag whose name is spelt rightly may lack one of its angle brackets.
        One that a limit cut has no name.
        """
        before = scan.position
        if (plain := scan.match(_PLAIN_TAG)) and (meaning := self._by_name.get(plain[2])):
            return Tag(plain[1], plain[2], plain[3] or "", *meaning)
        scan.seek(before)
        yield from scan.spaces()
        opener = yield from scan.take("<", "[")
        name = (yield from scan.take("/ " if opener else "")) + (yield from scan.run(_NAME))
        is_exact = name in self._by_name
        if 0 < len(name) <= _LONGEST_NAME and (opener or is_exact):
            meaning = self._by_name.get(name) or self._nearest(name)
            attributes = ""
            has_label = opener == "<" and meaning.role in (Role.CALL, Role.KEY)
            if opener != "[" and (yield from scan.sees("=", " " * has_label)):
                attributes = yield from scan.run(_KEY_ATTRIBUTES if meaning.role is Role.KEY else _ATTRIBUTES)
            closer = yield from scan.take("]" if opener == "[" else ">")
            is_ended = closer or (opener == "<" and is_exact)
            if is_ended and ((closer and '"' not in attributes) or _TIDY.fullmatch(attributes)):
                return Tag(opener + name + attributes + closer, name, _label(attributes), *meaning)
        if opener == "<" and scan.cut and scan.is_over:
            return Tag(scan.since(before).strip(), "", "", *_Meaning())
        scan.seek(before)
        return None

    def take(self, scan: Scanner, *roles: Role) -> Wait[Tag | None]:
        """Consumes the next tag only if it has one of these roles."""
        before = scan.position
        if (tag := (yield from self.read(scan))) and tag.role in roles:
            return tag
        scan.seek(before)
        return None

    def _find_nearest(self, name: str) -> _Meaning:
        letters = _letters(name)
        alike = [known for known in self._by_letters if known.startswith("/") == letters.startswith("/")]
        longer = [known for known in alike if len(letters) >= _SHORTEST_PREFIX and known.startswith(letters)]
        nearest = get_close_matches(letters, alike, 1, _SIMILAR) or longer
        return self._by_letters[nearest[0]] if nearest else _Meaning()


markup_of = lru_cache(maxsize=128)(Markup)


def _roles(syntax: CallSyntax) -> Iterator[tuple[str, Role]]:
    """The names of a syntax's tags, each with the role that its place gives it."""
    head, _, tail = (syntax.before + syntax.call + syntax.after).partition("$arguments")
    before_name, _, after_name = head.partition("$name")
    before_id = _OPENING.findall(head.rpartition("$id")[0])[-1:]
    yield from ((name, Role.ID) for name in before_id)
    after_word = "".join(re.findall(r"(?<=\w)<[^>]*>", before_name))
    places = [(after_word + after_name, Role.SEPARATOR), (before_name, Role.CALL), (tail, Role.CALL_END)]
    if isinstance(syntax.arguments, Tags):
        before_key, between, after_value = re.split(r"\$key|\$value", syntax.arguments.pattern)
        key_end = "".join(re.findall(r"^</[^>]*", between))
        places += [(before_key, Role.KEY), (key_end, Role.KEY_END), (between, Role.VALUE)]
        places += [(after_value, Role.VALUE_END)]
    yield from ((name, role) for text, role in places for name in _OPENING.findall(text))


def _letters(name: str) -> str:
    """A tag's name without its case and punctuation, but for the slash of a closing tag."""
    return "/" * name.lstrip("|｜").startswith("/") + re.sub(r"[\W_]", "", name).lower()


def _label(attributes: str) -> str:
    found = _LABEL.match(attributes)
    return "".join(found.groups("")).strip() if found else ""
