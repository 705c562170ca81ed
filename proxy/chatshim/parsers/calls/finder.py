"""Decides whether the text at a marker is a tool call, a damaged call or only prose that looks like one."""

from collections.abc import Sequence

from chatshim.parsers.calls.heads import FENCE, Head
from chatshim.parsers.calls.parser import CallParser
from chatshim.parsers.calls.tags import Role, TagScanner
from chatshim.parsers.calls.tool_names import NAME_PREFIXES, ToolIndex
from chatshim.parsers.event_buffer import EventBuffer
from chatshim.parsers.scanner import ANY_TAG, Wait

_QUOTED_TAG = "`<"
_CALL_STARTS = (ANY_TAG, "[", "{", FENCE, _QUOTED_TAG)


class CallFinder:
    """Reads the calls of one reply, wherever they stand."""

    def __init__(self, scan: TagScanner, tools: ToolIndex, out: EventBuffer) -> None:
        self.unfinished = False
        self.unreadable = ""
        self.parser = CallParser(scan, tools)
        # A call on trial is read eagerly, since the prose that may follow it is held back meanwhile.
        self._trial = CallParser(scan, tools, eager=True)
        self._scan, self._tools, self._out = scan, tools, out
        self._searched: dict[str, int] = {}
        """By marker, how far the last false start read. Text is not searched again, so time stays linear."""
        self._in_fence = False
        self._may_hold_call = False
        """The text so far has a bracket or a tag, so a closing tag at its end may close a damaged call."""

    def text_markers(self) -> tuple[str, ...]:
        """Returns the strings at which a call may start in running text."""
        family = self._scan.family
        prefixes = (prefix for prefix in NAME_PREFIXES if f"{prefix}$name" in family.syntax.call)
        return (*_CALL_STARTS, *family.triggers, *prefixes)

    def bare_starts(self) -> list[str]:
        """Returns the strings that start the calls which the family writes with no marker before them."""
        starts: list[str] = []
        for syntax in self._scan.family.syntaxes:
            if syntax.bare:
                starts += syntax.opening[:1] or (("{",) if syntax.in_json else self._tools.names)
        return starts

    def read_in_reasoning(self, marker: str, space: str, closers: Sequence[str]) -> Wait[bool]:
        """Reads calls at a marker if the turn ends with them. Others are drafts, and are not consumed."""
        scan, trial = self._scan, self._trial
        start = scan.position
        if start < self._searched.get(marker, 0):
            return False
        head = yield from trial.read_head(announced=False, in_sentence=space == " ")
        is_read = head.is_complete and (yield from trial.read_calls(head, EventBuffer()))
        draft = scan.since(start).rstrip().removesuffix(closers[0])
        ends_turn = is_read and scan.at_end_of_turn and not any(closer in draft for closer in closers)
        if head.is_intended or is_read:
            self.unreadable = "" if is_read else draft
        self._searched[marker] = scan.position
        scan.seek(start)
        if ends_turn:
            yield from trial.read_calls((yield from trial.read_head(announced=False)), self._out)
        return ends_turn

    def forget_drafts(self) -> None:
        """Starts afresh after the reasoning, where a damaged call matters only if the turn ends there."""
        self._searched.clear()
        self.unreadable = ""

    def read_at_start(self, others: Sequence[str], *, announced: bool = False) -> Wait[bool]:
        """Reads any calls that start an answer, unless one of `others` does. Only here a name is enough."""
        scan = self._scan
        start = scan.position
        yield from scan.spaces()
        starts = (*_CALL_STARTS, *scan.family.triggers, *NAME_PREFIXES, *self._tools.names)
        if (first := (yield from scan.sees(*others, *starts))) and first not in others:
            head = yield from self.parser.read_head(announced=announced)
            head.has_markup |= announced or first in (ANY_TAG, *self.bare_starts())
            if (yield from self._read_from(head, start, starts_answer=True)):
                return True
        scan.seek(start)
        return False

    def read_in_text(self, marker: str, space: str) -> Wait[None]:
        """Reads the calls that start at one of `text_markers`, or else emits the marker as text."""
        if not (yield from self._scan.attempt(self._try_in_text(marker, space))):
            self._in_fence ^= marker == FENCE
            self._may_hold_call = True
            self._out.text(space + self._scan.read(len(marker) if marker in (FENCE, _QUOTED_TAG) else 1))

    def _try_in_text(self, marker: str, space: str) -> Wait[bool]:
        scan = self._scan
        start, in_sentence = scan.position, space == " "
        if start < self._searched.get(marker, 0):
            return False
        if marker in ("{", FENCE) and (self._in_fence or in_sentence):
            return False
        backtick = scan.read(1) if marker == _QUOTED_TAG else ""
        quoted = self._in_fence or bool(backtick)
        head = yield from self.parser.read_head(announced=False, quoted=quoted, in_sentence=in_sentence)
        if head.is_complete and head.has_markup:
            self._out.text(backtick and space + backtick)
        elif not (quoted or in_sentence or head.is_intended):
            head.is_intended = head.has_markup = yield from self._closes_missed_call(head)
        is_json = head.depth and (marker == ANY_TAG or not in_sentence)
        is_candidate = head.has_markup or ((is_json or marker in NAME_PREFIXES) and not quoted)
        if is_candidate and (yield from self._read_from(head, start, starts_answer=False)):
            return True
        # The marker may overlap the start of a call, as `>>>` does in `>>>>`.
        self._searched[marker] = scan.position - len(marker)
        return False

    def _closes_missed_call(self, head: Head) -> Wait[bool]:
        """Returns whether the closing tags that come next end a call whose start was not recognised."""
        scan, roles = self._scan, set()
        while (tag := (yield from scan.tag(Role.VALUE_END, Role.CALL_END))) and tag.is_own:
            roles.add(tag.role)
        if not roles:
            return head.has_markup and scan.at_cut
        yield from scan.spaces()
        is_last = scan.at_end or bool(tag is None and (yield from scan.tag(Role.CALL)))
        return is_last and (self._may_hold_call or Role.VALUE_END in roles)

    def _read_from(self, head: Head, start: int, *, starts_answer: bool) -> Wait[bool]:
        """Reads on after a head. Returns whether the text from `start` held calls, readable or not."""
        scan = self._scan
        if head.is_complete and not head.has_markup:
            # Calls without markup count only if the turn ends with them, so they are first read on trial.
            arguments = scan.position
            is_read = yield from self._trial.read_calls(head, EventBuffer())
            if not (scan.at_end if is_read else starts_answer and head.depth):
                return False
            scan.seek(arguments)
        if head.is_complete and (yield from self.parser.read_calls(head, self._out)):
            self._may_hold_call = True
            return True
        is_cut = scan.at_cut and (head.has_markup or bool(head.name and head.depth))
        if head.is_complete or head.is_intended or is_cut:
            yield from self.give_up(start)
            return True
        return False

    def give_up(self, start: int) -> Wait[None]:
        """Consumes the rest of the reply, since all of it may be part of the call that cannot be read."""
        ran_out = self._scan.at_end
        text = (yield from self._scan.whole())[start:]
        self.unfinished = self._scan.cut or ran_out
        self.unreadable = "" if self._scan.cut else text.strip()
