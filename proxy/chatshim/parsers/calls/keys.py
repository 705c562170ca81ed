"""Reads the markup before a tagged argument's value, such as `<parameter=path>`, even if it is damaged."""

import re
from typing import NamedTuple

from chatshim.grammar import MemberTypes
from chatshim.parsers.calls.tags import MAX_TAGS_IN_A_ROW, Role, Tag, TagScanner
from chatshim.parsers.scanner import Wait
from chatshim.parsers.syntax import Tags

_KEY_TEXT = re.compile(r"[^<\n]*")
_PLAIN_KEY = re.compile(r"[\w$@.\[\]-]+")


class Key(NamedTuple):
    """An argument's name, and the markup that is expected around its value."""

    name: str
    opener: str
    """The start of the last tag before the value."""
    closer: str
    padding: str
    is_string: bool | None

    def may_close_with(self, tag: Tag) -> bool:
        """Returns whether a tag may close the value. Models also name it after the key, or omit the slash."""
        is_lookalike = tag.text in (f"</{self.name}>", f"{self.opener}>")
        return is_lookalike or tag.role in (Role.VALUE_END, Role.KEY_END)


def read_key(scan: TagScanner, types: MemberTypes) -> Wait[Key | None]:
    """Reads up to the next value. If no argument comes next, it returns None from wherever that showed."""
    opener = None
    for _ in range(MAX_TAGS_IN_A_ROW):
        if not (tag := (yield from scan.tag())):
            break
        if tag.label or tag.role not in (Role.KEY, Role.CALL):
            return (yield from _key_in_tag(scan, tag, types))
        opener = tag
    yield from scan.spaces()
    name = (yield from scan.run(_KEY_TEXT)).strip()
    last = None
    for role in (Role.KEY_END, Role.VALUE):
        while tag := (yield from scan.tag(role)):
            last = tag
    if not (last and _is_key(name, types, is_delimited=bool(opener and opener.role is Role.KEY))):
        return None
    if last.role is Role.KEY_END:
        yield from scan.take("\n")
        if (yield from scan.sees("<")):  # It may be the value's opening tag, misspelt beyond recognition.
            return None
    return _key_before(name, last)


def _key_in_tag(scan: TagScanner, tag: Tag, types: MemberTypes) -> Wait[Key | None]:
    """Returns the key of a tag such as `<parameter=path>` or `<path>`, and skips the tags that repeat it."""
    if not tag.label:
        return Key(tag.name, tag.text, f"</{tag.name}>", "\n", None) if tag.name in types.keys else None
    is_delimited = tag.role is Role.KEY and tag.text.endswith(">")
    if tag.role is Role.CALL or not _is_key(tag.label, types, is_delimited=is_delimited):
        return None
    yield from scan.take_spaced(tag.text)
    if tag.notation and tag.notation.closer != f"</{tag.name}>":
        for role in (Role.KEY_END, Role.VALUE):
            yield from scan.tag(role)
    return _key_before(tag.label, tag)


def _is_key(name: str, types: MemberTypes, *, is_delimited: bool) -> bool:
    """Returns whether a name is a key. One that the tool does not declare must be delimited by markup."""
    return name in types.keys or (is_delimited and bool(not types.keys or _PLAIN_KEY.fullmatch(name)))


def _key_before(name: str, last_tag: Tag) -> Key:
    notation = last_tag.notation or Tags(f"<{last_tag.name}=$key>\n$value\n</parameter>")
    opener = re.findall(r"<[^/][^\s=>]*", notation.pattern)[-1]
    return Key(name, opener, notation.closer, notation.padding, last_tag.is_string)
