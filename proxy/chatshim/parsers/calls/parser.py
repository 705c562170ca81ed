"""Reads a run of tool calls: each one's head, its arguments and the markup that closes it."""

import json

from chatshim.parsers.calls.heads import FENCE, MEMBERS, Head, HeadParser, Toolbox
from chatshim.parsers.calls.tagged_arguments import TaggedParser
from chatshim.parsers.calls.tags import Markup, Role
from chatshim.parsers.calls.values import json_text, read_value
from chatshim.parsers.event_buffer import EventBuffer
from chatshim.parsers.scanner import Scanner, Wait

_SEPARATORS = (",", ";")


class CallParser:
    def __init__(self, scan: Scanner, markup: Markup, tools: Toolbox, *, eager: bool = False) -> None:
        self._scan = scan
        self._markup = markup
        self._tools = tools
        self._tagged = TaggedParser(scan, markup, eager=eager)
        self.heads = HeadParser(scan, markup, tools, self._tagged)

    def run(self, head: Head, out: EventBuffer) -> Wait[bool]:
        """Reads the call that has this head and those that follow it, and says whether all were certain."""
        scan = self._scan
        while head.is_whole:
            if not (yield from self.call(head, out)):
                return False
            is_closed, is_continued = yield from self.closers()
            start = scan.position
            head = yield from self.heads.read(announced=not is_closed)
        if head.is_marked and not (head.name or head.depth):
            yield from self.closers()
            if scan.is_over and not scan.cut:
                return True  # An opening tag stood in place of a closing one.
        if head.is_attempt or (scan.is_over and scan.cut and scan.since(start).strip()):
            return False
        scan.seek(start)
        # What follows a comma, or starts with a quote or a piece of a tag, is more of the calls.
        is_continued |= not is_closed and bool((yield from scan.take_spaced('"', ">")))
        return scan.is_over or not is_continued

    def call(self, head: Head, out: EventBuffer) -> Wait[bool]:
        """Reads the arguments that follow a whole head, and says whether they are certain."""
        out.start_call(head.name, head.id)
        if head.is_tagged:
            return (yield from self._tagged.read(out.arguments, self._tools.types(head.name)))
        scan = self._scan
        start = scan.position
        if head.arguments:
            out.arguments(head.arguments)
        elif not (yield from read_value(scan, out.arguments, quote=self._markup.quote, keywords=True)):
            return False
        elif not head.depth and (yield from self._markup.take(scan, Role.VALUE_END)):
            return False  # That was one value, whose key is missing.
        return (yield from self._rest_of_object(head, scan.since(start) if head.depth else ""))

    def _rest_of_object(self, head: Head, arguments: str) -> Wait[bool]:
        """Passes the members after the arguments, and says whether nothing of the call is lost with them."""
        scan = self._scan
        for _ in range(head.depth):
            while True:
                start = scan.position
                if not ((yield from scan.take_spaced(",")) and (key := (yield from self.heads.member()))):
                    scan.seek(start)
                    break
                is_argument = key not in MEMBERS and key in self._tools.types(head.name).keys
                if is_argument or (yield from self.heads.value()) is None:
                    return False
            if not (yield from scan.take_spaced("}")):
                return not self._hides_argument(head.name, arguments)
        return True

    def _hides_argument(self, name: str, arguments: str) -> bool:
        """Whether a brace that is missing may be an inner one, whose object then took in an argument."""
        try:
            members = json.loads(json_text(arguments) or "{}")
        except (ValueError, RecursionError):
            return True
        last = next(reversed(members.values()), None)
        return isinstance(last, dict) and bool((self._tools.types(name).keys - members.keys()) & last.keys())

    def closers(self) -> Wait[tuple[bool, bool]]:
        """Passes all closing markup. Returns whether it held a tag, and whether it ended in a separator."""
        scan, is_closed, mark = self._scan, False, ""
        while True:
            start = scan.position
            if found := (yield from scan.take_spaced("}", "]", ")", *_SEPARATORS)):
                mark = found
            elif (yield from scan.take_spaced(FENCE)) and not (yield from scan.peek()).isalpha():
                mark = FENCE
            elif scan.position == start and (tag := (yield from self._markup.read(scan))) and tag.closes:
                is_closed, mark = True, ""
            else:
                scan.seek(start)
                yield from scan.skip_margin()
                return is_closed, mark in _SEPARATORS and not is_closed
