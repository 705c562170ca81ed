"""Reads arguments that are raw values between tags.

A raw value has no escapes and may itself hold tags, as a file about tool calls does. So a tag ends a value
only if the call goes on properly from there, and no closing tag further on is left without an opening one.
"""

import re
from bisect import bisect_left
from typing import NamedTuple

from chatshim.grammar import MemberTypes
from chatshim.parsers.calls.raw_values import RawArguments
from chatshim.parsers.calls.tags import Markup, Role, Tag
from chatshim.parsers.scanner import ANY_TAG, Emit, Scanner, Wait, needles
from chatshim.parsers.syntax import Tags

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

    def may_close_with(self, tag: Tag) -> bool:
        """Besides a closing tag, models write one that is named after the key, or leave out the slash."""
        return tag.role in (Role.VALUE_END, Role.KEY_END) or tag.text in (
            f"</{self.name}>",
            f"{self.opener}>",
        )


class _InnerTags:
    """The tags inside one value. One that stands unmatched where the format puts its own is suspect."""

    def __init__(self) -> None:
        self.last: Tag | None = None
        self.open: list[int | None] = []
        """For each opening tag that is not yet closed: where it ends, if it is suspect."""
        self.closes_argument = False
        """A closing tag is suspect, so the next argument may have lost its opening one."""

    def add(self, tag: Tag, key: Key, space: str, end: int, following: str) -> None:
        if tag.text.startswith(key.opener):
            is_suspect = space.endswith("\n") or (self.last and self.last.role is Role.KEY_END)
            self.open.append(end if is_suspect else None)
        elif tag.text == key.closer and self.open:
            self.open.pop()
        elif tag.text == key.closer:
            self.closes_argument |= following in "\n<" or following.isalnum()
        self.last = tag

    def opens_argument(self, *, before: int) -> bool:
        """Whether a suspect opening tag has text after it, which may be the value of another argument."""
        return any(end is not None and end < before for end in self.open)


class TaggedParser:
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
        scan, inner = self._scan, _InnerTags()
        arguments.begin(key.name, key.is_string)
        yield from scan.take(key.padding)
        while True:
            space, marker = yield from scan.until(_ANGLE, arguments.add)
            if not marker:
                return False
            start = scan.position
            tag = yield from self._markup.read(scan)
            if tag and (tag.role or key.may_close_with(tag)):
                if (yield from self._ends_value(tag, key, inner, types, arguments.keys)):
                    break
                scan.seek(start + len(tag.text))
                inner.add(tag, key, space, scan.position, (yield from scan.peek()))
            scan.seek(start + 1)
            arguments.add(space + marker)

        if key.may_close_with(tag):
            arguments.add(space.removesuffix(key.padding))
        elif space.count("\n") > 1 and "\n" in arguments.raw:
            return False  # The blank line may be the missing tag's place, or end a file's last line.
        else:
            arguments.add(space.partition("\n")[0])
        if tag.text != key.closer and (inner.last or _may_end_in_markup(arguments.raw, key)):
            return False
        if inner.opens_argument(before=start - len(space)):
            return False
        self._may_hide_argument |= inner.closes_argument
        arguments.end()
        return True

    def _ends_value(
        self, tag: Tag, key: Key, inner: _InnerTags, types: MemberTypes, given: set[str]
    ) -> Wait[bool]:
        """Whether the tag just read ends the value. If so, the scanner is left after the value's closers."""
        scan = self._scan
        is_closer, is_exact = key.may_close_with(tag), tag.text == key.closer
        if not is_closer:
            if tag.role not in (Role.KEY, Role.CALL_END):
                return False
            scan.seek(scan.position - len(tag.text))
        end = scan.position
        for _ in range(_LONGEST_RUN if is_closer else 0):
            if not ((yield from self._markup.take(scan, Role.VALUE_END)) or (yield from scan.take(">"))):
                break
        resume = scan.position

        if following := (yield from self.key(types)):
            is_clear = following.name in types.keys or not types.keys
            is_possible = is_closer or (is_clear and following.name not in given)
        else:
            is_possible, is_clear = yield from self._call_ends()
        if not is_possible:
            return False
        if inner.last or not (is_exact and is_clear):
            # Closers in a row are one that was doubled, unless the value has opened tags for them.
            unmatched = yield from self._unmatched_closers(
                key, resume if is_exact and not inner.open else end
            )
            if unmatched or (scan.cut and (inner.last or not is_exact)):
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
