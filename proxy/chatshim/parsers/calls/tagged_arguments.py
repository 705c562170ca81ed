"""Reads arguments that are raw values between tags.

A raw value has no escapes and may itself hold tags, as a file about tool calls does. So a tag ends a value
only if the call goes on properly from there, and no closing tag further on is left without an opening one.
"""

import re
from bisect import bisect_left

from chatshim.grammar import MemberTypes
from chatshim.parsers.calls.keys import Key, read_key
from chatshim.parsers.calls.raw_values import RawArguments
from chatshim.parsers.calls.tags import MAX_TAGS_IN_A_ROW, Role, Tag, TagScanner
from chatshim.parsers.scanner import ANY_TAG, Emit, Wait, search_for

_TAG_START = search_for(ANY_TAG)


class _InnerTags:
    """The tags inside one value. An unmatched one is suspect if it stands where real markup would."""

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
        """Returns whether a suspect opening tag has text after it, which may be another argument's value."""
        return any(end is not None and end < before for end in self.open)


class TaggedParser:
    """Reads the tagged arguments of one reply's calls.

    With `eager`, the family's last closing tag ends a call at once, whatever text may follow it.
    """

    def __init__(self, scan: TagScanner, *, eager: bool) -> None:
        self._scan = scan
        self._last_closers = scan.family.syntax.closing_markers[-1:] if eager else ()
        self._unmatched: dict[str, tuple[list[int], list[int]]] = {}
        self._may_hide_argument = False

    def read(self, emit: Emit, types: MemberTypes) -> Wait[bool]:
        """Reads up to the tags that end the call, and returns whether the arguments are certain."""
        scan, arguments = self._scan, RawArguments(emit, types)
        self._may_hide_argument = False
        while key := (yield from scan.attempt(read_key(scan, types))):
            if not (yield from self._read_value(key, arguments, types)):
                return False
        if self._may_hide_argument and (not types.keys or types.keys - arguments.keys):
            return False
        start = scan.position
        tag = yield from scan.tag()
        yield from scan.spaces()
        if not ((tag.closes or tag.role is Role.CALL) if tag else scan.at_end_of_turn):
            return False
        scan.seek(start)
        arguments.close()
        return True

    def _read_value(self, key: Key, arguments: RawArguments, types: MemberTypes) -> Wait[bool]:
        """Reads one value and its closing tags, and returns whether it is certain where it ends."""
        scan, inner = self._scan, _InnerTags()
        arguments.begin(key.name, key.is_string)
        # Padding sets a value apart from its tags, so an angle bracket outside it is the tag's, doubled.
        yield from scan.take(key.padding, key.padding and f">{key.padding}")
        while True:
            space, marker = yield from scan.until(_TAG_START, arguments.add)
            if not marker:
                return False
            if key.padding and space.endswith(key.padding) and (yield from scan.sees(f"<{key.closer}")):
                marker += scan.read(1)
            start = scan.position
            tag = yield from scan.tag()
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
        """Returns whether the tag just read ends the value, and if so consumes the value's closing tags."""
        scan = self._scan
        is_closer, is_exact = key.may_close_with(tag), tag.text == key.closer
        if not is_closer:
            if tag.role not in (Role.KEY, Role.CALL_END):
                return False
            scan.seek(scan.position - len(tag.text))
        end = scan.position
        for _ in range(MAX_TAGS_IN_A_ROW if is_closer else 0):
            if not ((yield from scan.tag(Role.VALUE_END)) or (yield from scan.take(">"))):
                break
        resume = scan.position

        if following := (yield from scan.attempt(read_key(scan, types))):
            is_clear = following.name in types.keys or not types.keys
            is_possible = is_closer or (is_clear and following.name not in given)
        else:
            is_possible, is_clear = yield from self._call_ends()
        if not is_possible:
            return False
        if inner.last or not (is_exact and is_clear):
            # Closers in a row are one that was doubled, unless the value has opened tags for them.
            rest = resume if is_exact and not inner.open else end
            unmatched = yield from self._unmatched_closers(key, rest)
            if unmatched or (scan.cut and (inner.last or not is_exact)):
                return False
        scan.seek(resume)
        return True

    def _call_ends(self) -> Wait[tuple[bool, bool]]:
        """Returns whether the call may end here, and whether it clearly does: only another call follows."""
        scan, is_possible = self._scan, False
        for _ in range(MAX_TAGS_IN_A_ROW):
            if not (tag := (yield from scan.tag())):
                yield from scan.spaces()
                return is_possible or scan.at_end, scan.at_end
            if tag.role is Role.CALL or tag.text in self._last_closers:
                return True, True
            if not tag.closes or tag.role is Role.VALUE_END:
                return not tag.role or (is_possible and tag.role is not Role.KEY), False
            is_possible = True
        return True, False

    def _unmatched_closers(self, key: Key, position: int) -> Wait[int]:
        """Waits for the reply's end, and counts the closing tags after `position` that were never opened."""
        if key.closer not in self._unmatched:
            text = yield from self._scan.whole()
            tags = list(re.finditer(f"({re.escape(key.closer)})|{re.escape(key.opener)}(?!\\w)", text))
            counts = [0]
            for tag in reversed(tags):
                counts.append(counts[-1] + 1 if tag[1] else max(counts[-1] - 1, 0))
            self._unmatched[key.closer] = [tag.start() for tag in tags], counts[::-1]
        places, counts = self._unmatched[key.closer]
        return counts[bisect_left(places, position)]


def _may_end_in_markup(raw: str, key: Key) -> bool:
    """Returns whether a value without its closing tag may have swallowed a damaged one."""
    return bool({"<", ">"} & set(raw.rstrip().rpartition("\n")[2])) or f"<{key.name}" in raw
