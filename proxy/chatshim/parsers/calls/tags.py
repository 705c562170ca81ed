"""Recognises the tags of tool calls, in any family's syntax and even when they are misspelt.

A tag is known by its role, which is where it stands in the families' patterns. The parsers ask
only for roles, so a tag that is doubled, misspelt or borrowed from another family needs no rule of its own.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple

from chatshim.parsers.families import HARMONY_CALLS, TOOL_FAMILIES
from chatshim.parsers.scanner import Scanner, Wait
from chatshim.parsers.syntax import CallSyntax, Code, Tags, ToolFamily

MAX_TAGS_IN_A_ROW = 8
"""How many adjacent tags are looked through for what follows them."""
_NAME = re.compile(r"[\w|｜‖▁:/.-]*")
_WORD_BREAKS = (" ", "\\_")
"""What models write for the underscore in a tag's name. The second is Markdown's escape."""
_TAG_START = re.compile(r"[<\[]([\w|｜‖▁:/.-]+)")
_LONGEST_NAME = 48
_MIN_SIMILARITY = 0.8
_SHORTEST_PREFIX = 5
_KEY_ATTRIBUTES = re.compile(r"[^<>\n]*")
_ATTRIBUTES = re.compile(r"[^<>\n{(]*")
_LABEL = re.compile(r"""(?:\s+\w+\s*=|=\w+=(?=")|\s*=)?\s*(?:"(.*?)(?:"|$)|'(.*?)(?:'|$)|(.*))""")
_WELL_FORMED = re.compile(r"""(?:\s*+\w*+\s*+=\s*+(?:(?:name=)?"[^"]*+"|[^"\s]*+))*+[\s/]*+""")
"""Matches attributes that cannot have run on into a value."""
_IS_STRING = re.compile(r' string="(true|false)"')
_CLOSING = re.compile(r"^\W?/|(?<![a-z])end(?![a-z])", re.IGNORECASE)


class Role(Enum):
    """What a tag opens or closes."""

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


class Tag(NamedTuple):
    text: str = ""
    name: str = ""
    label: str = ""
    """The tool's name or the key that the tag holds, as in `<function=f>` or `<parameter name="k">`."""
    role: Role | None = None
    """None for a tag that no family has."""
    is_own: bool = False
    """The model's own family has it."""
    notation: Tags | None = None
    """The notation of arguments that it belongs to."""

    @property
    def closes(self) -> bool:
        return self.role is Role.CALL_END or bool(_CLOSING.search(self.name))

    @property
    def is_string(self) -> bool | None:
        """Whether a DeepSeek tag says that its value is a string; None for other tags."""
        return flag[1] == "true" if (flag := _IS_STRING.search(self.text)) else None


class Markup:
    """The tags of all families by name, as they count for a model of one family."""

    def __init__(self, family: ToolFamily) -> None:
        words = (word for syntax in family.syntaxes for word in (*syntax.opening[:1], *syntax.middle))
        self.keywords = [word for word in words if len(word) > 2 and word[0] not in "<[$"]
        """What the family writes around a name besides tags, such as `Action:` or `>>>`."""
        self.quote = ""
        """The marker that encloses unescaped strings, in the family or else in another."""
        self.tags: dict[str, Tag] = {}
        self._by_letters: dict[str, Tag] = {}
        for each in (family, *(other for other in TOOL_FAMILIES.values() if other is not HARMONY_CALLS)):
            for syntax in each.syntaxes:
                if isinstance(syntax.arguments, Code):
                    self.quote = self.quote or syntax.arguments.quote
                notation = syntax.arguments if isinstance(syntax.arguments, Tags) else None
                for name, role in _roles(syntax):
                    tag = self.tags.setdefault(name, Tag(role=role, is_own=each is family, notation=notation))
                    self._by_letters.setdefault(_letters(name), tag)
        self.nearest = lru_cache(maxsize=1024)(self._nearest)

    def has_name(self, name: str) -> bool:
        """Returns whether some family has a tag of this name, apart from case and punctuation."""
        return _letters(name) in self._by_letters

    def has_name_starting(self, start: str) -> bool:
        letters = _letters(start)
        return bool(letters) and any(known.startswith(letters) for known in self._by_letters)

    def _nearest(self, name: str) -> Tag:
        """Returns the known tag that a name misspells or abbreviates, or else a tag without a role."""
        letters = _letters(name)
        alike = [known for known in self._by_letters if known.startswith("/") == letters.startswith("/")]
        longer = [known for known in alike if len(letters) >= _SHORTEST_PREFIX and known.startswith(letters)]
        nearest = get_close_matches(letters, alike, 1, _MIN_SIMILARITY) or longer
        return self._by_letters[nearest[0]] if nearest else Tag()


_markup_of = lru_cache(maxsize=128)(Markup)


class TagScanner(Scanner):
    """A scanner that also reads tags, in the reply of a model of one family."""

    def __init__(self, family: ToolFamily) -> None:
        super().__init__()
        self.family = family

    @cached_property
    def markup(self) -> Markup:
        return _markup_of(self.family)

    def tag(self, *roles: Role) -> Wait[Tag | None]:
        """Consumes the tag that follows any whitespace, unless `roles` are given and it has none of them."""
        start = self.position
        yield from self.spaces()
        if (tag := (yield from self._read_tag())) and (not roles or tag.role in roles):
            return tag
        self.seek(start)
        return None

    def _read_tag(self) -> Wait[Tag | None]:
        """Reads a tag. One with an exact name may lack an angle bracket; one that was cut off has no name."""
        start = self.position
        opener = yield from self.take("<", "[")
        name = (yield from self.take("/ " if opener else "")) + (yield from self.run(_NAME))
        exact = self.markup.tags.get(name)
        if opener == "<" and not exact:
            name += yield from self.attempt(self._read_second_word(name))
        if 0 < len(name) <= _LONGEST_NAME and (opener or exact):
            known = exact or self.markup.nearest(name)
            attributes = ""
            has_label = opener == "<" and known.role in (Role.CALL, Role.KEY)
            if opener != "[" and (yield from self.sees("=", " " if has_label else "")):
                attributes = yield from self.run(_KEY_ATTRIBUTES if known.role is Role.KEY else _ATTRIBUTES)
            closer = yield from self.take("]" if opener == "[" else ">")
            is_ended = closer or (opener == "<" and exact)
            if is_ended and ((closer and '"' not in attributes) or _WELL_FORMED.fullmatch(attributes)):
                return known._replace(text=self.since(start), name=name, label=_label(attributes))
        return Tag(self.since(start).strip()) if opener == "<" and self.at_cut else None

    def _read_second_word(self, first: str) -> Wait[str]:
        """Reads the rest of a known tag's name that is written as two words, as in `<tool call>`."""
        if not ((gap := (yield from self.take(*_WORD_BREAKS))) and self.markup.has_name_starting(first)):
            return ""
        rest = gap + (yield from self.run(_NAME))
        return rest if self.markup.has_name(first + rest) and (yield from self.sees(">")) else ""


def _roles(syntax: CallSyntax) -> Iterator[tuple[str, Role]]:
    """Yields the names of a syntax's tags, each with the role that its place gives it."""
    head, _, tail = (syntax.before + syntax.call + syntax.after).partition("$arguments")
    before_name, _, after_name = head.partition("$name")
    before_id = _TAG_START.findall(head.rpartition("$id")[0])[-1:]
    yield from ((name, Role.ID) for name in before_id)
    after_word = "".join(re.findall(r"(?<=\w)<[^>]*>", before_name))
    places = [(after_word + after_name, Role.SEPARATOR), (before_name, Role.CALL), (tail, Role.CALL_END)]
    if isinstance(syntax.arguments, Tags):
        before_key, between, after_value = syntax.arguments.parts
        key_end = "".join(re.findall(r"^</[^>]*", between))
        places += [(before_key, Role.KEY), (key_end, Role.KEY_END), (between, Role.VALUE)]
        places += [(after_value, Role.VALUE_END)]
    yield from ((name, role) for text, role in places for name in _TAG_START.findall(text))


def _letters(name: str) -> str:
    """Returns a tag's name without its case and punctuation, except for the slash of a closing tag."""
    return "/" * name.lstrip("|｜").startswith("/") + re.sub(r"[\W_]", "", name).lower()


def _label(attributes: str) -> str:
    found = _LABEL.match(attributes)
    return "".join(found.groups("")).strip() if found else ""
