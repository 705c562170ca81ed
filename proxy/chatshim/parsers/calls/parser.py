"""Reads consecutive tool calls: each one's head, its arguments and the markup that closes it.

Its methods return whether the text was read with certainty. If it was not, their events must not be trusted.
"""

import json

from chatshim.parsers.calls.heads import CALL_KEYS, FENCE, Head, HeadParser
from chatshim.parsers.calls.tagged_arguments import TaggedParser
from chatshim.parsers.calls.tags import Role, TagScanner
from chatshim.parsers.calls.tool_names import ToolIndex
from chatshim.parsers.calls.values import json_text, read_json, read_member_key, read_value
from chatshim.parsers.event_buffer import EventBuffer
from chatshim.parsers.scanner import Wait

_SEPARATORS = (",", ";")


class CallParser:
    def __init__(self, scan: TagScanner, tools: ToolIndex, *, eager: bool = False) -> None:
        self._scan = scan
        self._tools = tools
        self._tagged = TaggedParser(scan, eager=eager)

    def read_head(self, *, announced: bool, quoted: bool = False, in_sentence: bool = False) -> Wait[Head]:
        parser = HeadParser(
            self._scan, self._tools, announced=announced, quoted=quoted, in_sentence=in_sentence
        )
        return parser.read()

    def read_calls(self, head: Head, out: EventBuffer) -> Wait[bool]:
        """Reads the call that has this complete head, and the calls that directly follow it."""
        scan = self._scan
        while head.is_complete:
            if not (yield from self.read_call(head, out)):
                return False
            is_closed, is_continued = yield from self.skip_closers()
            end = scan.position
            head = yield from self.read_head(announced=not is_closed)
        if head.has_markup and not (head.name or head.depth):
            yield from self.skip_closers()
            if scan.at_end_of_turn:
                return True  # An opening tag stood in place of a closing one.
        if head.is_intended or (scan.at_cut and scan.since(end).strip()):
            return False
        scan.seek(end)
        # Text after a comma, or that starts with a quote or a piece of a tag, still belongs to the calls.
        is_continued |= not is_closed and bool((yield from scan.take_spaced('"', ">")))
        return scan.at_end or not is_continued

    def read_call(self, head: Head, out: EventBuffer) -> Wait[bool]:
        """Reads the arguments that follow a complete head, and the rest of any JSON object around them."""
        out.start_call(head.name, head.id)
        if head.is_tagged:
            return (yield from self._tagged.read(out.arguments, self._tools.types(head.name)))
        scan = self._scan
        start = scan.position
        if head.arguments:
            out.arguments(head.arguments)
        elif not (yield from read_value(scan, out.arguments, quote=scan.markup.quote, keywords=True)):
            return False
        elif not head.depth:
            # Before a value's closing tag, this was one argument whose key is missing.
            return not (yield from scan.tag(Role.VALUE_END))
        return (yield from self._close_objects(head, scan.since(start)))

    def _close_objects(self, head: Head, arguments: str) -> Wait[bool]:
        """Skips the members after the arguments, of which none may be an argument itself."""
        scan = self._scan
        for _ in range(head.depth):
            while (yield from scan.look(scan.take_spaced(","))) and (
                key := (yield from scan.attempt(read_member_key(scan)))
            ):
                is_argument = key not in CALL_KEYS and key in self._tools.types(head.name).keys
                if is_argument or not (yield from read_json(scan)):
                    return False
            if not (yield from scan.take_spaced("}")):
                return not self._hides_argument(head.name, arguments)
        return True

    def _hides_argument(self, name: str, arguments: str) -> bool:
        """Returns whether a missing brace may be an inner object's, which then swallowed an argument."""
        try:
            members = json.loads(json_text(arguments) or "{}")
        except (ValueError, RecursionError):
            return True
        last = next(reversed(members.values()), None)
        return isinstance(last, dict) and bool((self._tools.types(name).keys - members.keys()) & last.keys())

    def skip_closers(self) -> Wait[tuple[bool, bool]]:
        """Skips all closing markup. Returns whether it held a tag, and whether it ended in a separator."""
        scan, is_closed, mark = self._scan, False, ""
        while True:
            start = scan.position
            if found := (yield from scan.take_spaced("}", "]", ")", *_SEPARATORS)):
                mark = found
            elif (yield from scan.take_spaced(FENCE)) and not (yield from scan.peek()).isalpha():
                mark = FENCE
            elif scan.position == start and (tag := (yield from scan.tag())) and tag.closes:
                is_closed = True
            else:
                scan.seek(start)
                yield from scan.skip_margin()
                return is_closed, mark in _SEPARATORS and not is_closed
