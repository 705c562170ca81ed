"""Reads arguments that are raw values between tags.

A raw value has no escapes and may itself hold tags, as a file about tool calls does. So a tag ends a value
only if the call goes on properly from there, and no closing tag further on is left without an opening one.
"""

import re
from bisect import bisect_left
from typing import NamedTuple

from chatshim.formats.markup import Markup, Role, Tag
from chatshim.formats.raw_values import RawArguments
from chatshim.formats.scanner import ANY_TAG, Emit, Scanner, Wait, needles
from chatshim.formats.syntax import Tags
from chatshim.grammar.members import MemberTypes

_LONGEST_RUN = 8
"""How many tags in a row are looked through for what follows them."""
_KEY_TEXT = re.compile(r"[^<\n]*")
_PLAIN_KEY = re.compile(r"[\w$@.\[\]-]+")
_ANGLE = needles(ANY_TAG)


class Key(NamedTuple):
    name: str
    opener: str
    """How the last tag before the value starts."""
    closer: str
    padding: str
    is_string: bool | None


class TaggedReader:
    """Reads the tagged arguments of one reply's calls.

    With `eager`, the family's last closing tag ends a call at once, whatever text may follow it.
    """

    def __init__(self, scan: Scanner, markup: Markup, *, eager: bool) -> None:
        self._scan = scan
        self._markup = markup
        self._last_closers = markup.family.syntax.closing_markers[-1:] if eager else ()
        self._unmatched: dict[str, tuple[list[int], list[int]]] = {}
        self._may_hide_argument = False

    def read(self, emit: Emit, types: MemberTypes) -> Wait[bool]:
        """Reads up to the tags that end the call, and says whether the arguments are certain."""
        scan, arguments = self._scan, RawArguments(emit, types)
        self._may_hide_argument = False
        while key := (yield from self.key(types)):
            if not (yield from self._value(key, arguments, types)):
                return False
        if self._may_hide_argument and (not types.keys or types.keys - arguments.keys):
            return False
        start = scan.position
        tag = yield from self._markup.read(scan)
        yield from scan.spaces()
        if not ((tag.closes or tag.role is Role.CALL) if tag else scan.is_over and not scan.cut):
            return False
        scan.seek(start)
        arguments.close()
        return True

    def key(self, types: MemberTypes) -> Wait[Key | None]:
        """Consumes the markup before the next value. If no argument comes next, nothing is consumed."""
        start = self._scan.position
        if not (key := (yield from self._key(types))):
            self._scan.seek(start)
        return key

    def _key(self, types: MemberTypes) -> Wait[Key | None]:
        scan, markup = self._scan, self._markup
        opener = None
        for _ in range(_LONGEST_RUN):
            if not (tag := (yield from markup.read(scan))):
                break
            if tag.label or tag.role not in (Role.KEY, Role.CALL):
                return (yield from self._key_in_tag(tag, types))
            opener = tag
        yield from scan.spaces()
        name = (yield from scan.run(_KEY_TEXT)).strip()
        last = None
        for role in (Role.KEY_END, Role.VALUE):
            while tag := (yield from markup.take(scan, role)):
                last = tag
        if not (last and _is_key(name, types, is_delimited=bool(opener and opener.role is Role.KEY))):
            return None
        if last.role is Role.KEY_END:
            yield from scan.take("\n")
            if (yield from scan.sees("<")):  # It may be the value's opening tag, spelt beyond recognition.
                return None
        return _key_of(name, last)

    def _key_in_tag(self, tag: Tag, types: MemberTypes) -> Wait[Key | None]:
        """A key as in `<parameter=path>`, or a tag that is named after its key."""
        scan = self._scan
        if not tag.label:
            return Key(tag.name, tag.text, f"</{tag.name}>", "\n", None) if tag.name in types.keys else None
        is_delimited = tag.role is Role.KEY and tag.text.endswith(">")
        if tag.role is Role.CALL or not _is_key(tag.label, types, is_delimited=is_delimited):
            return None
        yield from scan.take_spaced(tag.text)
        if tag.notation and tag.notation.closer != f"</{tag.name}>":
            for role in (Role.KEY_END, Role.VALUE):
                yield from self._markup.take(scan, role)
        return _key_of(tag.label, tag)

    def _value(self, key: Key, arguments: RawArguments, types: MemberTypes) -> Wait[bool]:
        """Reads one value and its closing tags, and says whether it is certain where it ends."""
        scan = self._scan
        arguments.begin(key.name, key.is_string)
        yield from scan.take(key.padding)
        holds_markup = False
        nested: list[int] = []
        while True:
            space, marker = yield from scan.until(_ANGLE, arguments.add)
            if not marker:
                return False
            start = scan.position
            tag = yield from self._markup.read(scan)
            if tag and (tag.role or tag.name == f"/{key.name}"):
                end = scan.position
                if (yield from self._ends_value(tag, key, arguments, types, holds_markup, bool(nested))):
                    break
                holds_markup = True
                scan.seek(end)
                if tag.text.startswith(key.opener):
                    is_placed = space.endswith("\n") or tag.role is Role.VALUE
                    nested.append(end if is_placed else -1)
                elif tag.text == key.closer and nested:
                    nested.pop()
                elif tag.text == key.closer:
                    following = yield from scan.peek()
                    self._may_hide_argument |= following in "\n<" or following.isalnum()
            scan.seek(start + 1)
            arguments.add(space + marker)

        if tag.role in (Role.KEY, Role.CALL_END):
            # With the closing tag left out, a blank line may be its place or the end of a file's last line.
            if space.count("\n") > 1 and "\n" in arguments.raw:
                return False
            arguments.add(space.partition("\n")[0])
        else:
            arguments.add(space.removesuffix(key.padding))
        if any(0 <= end < start - len(space) for end in nested):
            return False
        if tag.text != key.closer and (holds_markup or _may_end_in_markup(arguments.raw, key)):
            return False
        arguments.end()
        return True

    def _ends_value(
        self,
        tag: Tag,
        key: Key,
        arguments: RawArguments,
        types: MemberTypes,
        holds_markup: bool,
        nested: bool,
    ) -> Wait[bool]:
        """Whether the tag just read ends the value. If so, the scanner is left after the value's closers."""
        scan = self._scan
        end = scan.position
        is_closer = tag.role is Role.VALUE_END or tag.name == f"/{key.name}"
        if is_closer:
            for _ in range(_LONGEST_RUN):
                if not (yield from self._markup.take(scan, Role.VALUE_END)):
                    break
        elif tag.role in (Role.KEY, Role.CALL_END):
            scan.seek(end := end - len(tag.text))
        else:
            return False
        resume = scan.position
        is_exact = tag.text == key.closer

        following = yield from self.key(types)
        if following:
            is_clear = following.name in types.keys or not types.keys
            is_possible = is_closer or (is_clear and following.name not in arguments.keys)
        else:
            is_possible, is_clear = yield from self._call_ends()
        if not (is_exact and is_clear and not holds_markup):
            if not is_possible:
                return False
            unmatched = yield from self._unmatched_closers(key, resume if is_exact and not nested else end)
            if unmatched or (scan.cut and (holds_markup or not is_exact)):
                return False
        scan.seek(resume)
        return True

    def _call_ends(self) -> Wait[tuple[bool, bool]]:
        """Whether the call may end here, and whether it clearly does: nothing follows but the next call."""
        scan, is_possible = self._scan, False
        for _ in range(_LONGEST_RUN):
            if not (tag := (yield from self._markup.read(scan))):
                yield from scan.spaces()
                return is_possible or scan.is_over, scan.is_over
            if tag.role is Role.CALL or tag.text in self._last_closers:
                return True, True
            if not tag.closes or tag.role is Role.VALUE_END:
                return not tag.role or (is_possible and tag.role is not Role.KEY), False
            is_possible = True
        return True, False

    def _unmatched_closers(self, key: Key, position: int) -> Wait[int]:
        """How many closing tags from `position` on lack an opening one. It waits for the reply's end."""
        if key.closer not in self._unmatched:
            text = yield from self._scan.whole()
            tags = list(re.finditer(f"({re.escape(key.closer)})|{re.escape(key.opener)}(?!\\w)", text))
            counts = [0]
            for tag in reversed(tags):
                counts.append(counts[-1] + 1 if tag[1] else max(counts[-1] - 1, 0))
            self._unmatched[key.closer] = [tag.start() for tag in tags], counts[::-1]
        places, counts = self._unmatched[key.closer]
        return counts[bisect_left(places, position)]


def _is_key(name: str, types: MemberTypes, *, is_delimited: bool) -> bool:
    """A key that the tool does not declare counts only where the markup shows exactly what it is."""
    return name in types.keys or (is_delimited and bool(not types.keys or _PLAIN_KEY.fullmatch(name)))


def _key_of(name: str, tag: Tag) -> Key:
    notation = tag.notation or Tags(f"<{tag.name}=$key>\n$value\n</parameter>")
    opener = re.findall(r"<[^/][^\s=>]*", notation.pattern)[-1]
    return Key(name, opener, notation.closer, notation.padding, tag.is_string)


def _may_end_in_markup(raw: str, key: Key) -> bool:
    """Whether a value without its closing tag may have swallowed a damaged one."""
    return bool({"<", ">"} & set(raw.rstrip().rpartition("\n")[2])) or f"<{key.name}" in raw
