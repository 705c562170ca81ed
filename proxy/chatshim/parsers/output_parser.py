"""Splits a reply into reasoning, text and tool calls while it streams."""

from collections.abc import Sequence
from functools import cached_property

from chatshim.events import Event, Reasoning, Text
from chatshim.parsers.calls.heads import FENCE, NAME_PREFIXES, Head, Toolbox
from chatshim.parsers.calls.parser import CallParser
from chatshim.parsers.calls.tags import Markup, Role, markup_of
from chatshim.parsers.event_buffer import EventBuffer
from chatshim.parsers.scanner import ANY_TAG, Needles, Scanner, Wait, needles
from chatshim.parsers.syntax import OutputSyntax, ReasoningState, ReasoningSyntax, ToolFamily
from chatshim.request import Tool

_QUOTED_TAG = "`<"
_JSON_CALL = '{"name"'
_CALL_STARTS = (ANY_TAG, "[", "{", FENCE, _QUOTED_TAG)


def _call_starts(family: ToolFamily) -> tuple[str, ...]:
    """Where a call may start in running text."""
    prefixes = (prefix for prefix in NAME_PREFIXES if f"{prefix}$name" in family.syntax.call)
    return (*_CALL_STARTS, *family.triggers, *prefixes)


class OutputParser:
    """Feed it a reply in pieces, then close it. Where the pieces are cut makes no difference."""

    def __init__(
        self,
        output_syntax: OutputSyntax,
        thinking: ReasoningState,
        tools: Sequence[Tool],
        *,
        constrained: bool = False,
        continued: bool = False,
    ) -> None:
        self.unfinished = False
        """After `close`: the text ended inside a call."""
        self.unreadable = ""
        """After `close`: the text of a call that the model wrote, but that cannot be read with certainty."""
        self._spelling = output_syntax
        self._family = output_syntax.calls if tools else None
        self._tools = Toolbox(tools)
        self._constrained = constrained
        self._continued = continued
        self._scan = Scanner()
        self._out = EventBuffer()
        self._searched: dict[str, int] = {}
        """By marker, how far the last false start read. Text is not searched again, so time stays linear."""
        self._in_fence = False
        self._may_hold_call = False
        """The text so far has a bracket or a tag, so a closing tag at its end may close a damaged call."""
        self._running: type[Text | Reasoning] | None = None
        self._direct: type[Text | Reasoning] | None = None
        self._unsettled = needles().unsettled
        self._parser = self._reply(thinking)

    def feed(self, text: str) -> list[Event]:
        if self._direct and not self._unsettled(text):
            return [self._direct(text)]
        self._scan.add(text)
        next(self._parser)
        self._direct = self._running if self._scan.drained else None
        return self._out.collect()

    def close(self, *, cut: bool = False) -> list[Event]:
        """With `cut`, it was a limit or a stop string that ended the text, and not the model."""
        self._scan.ended, self._scan.cut = True, cut
        next(self._parser, None)
        return self._out.collect()

    @cached_property
    def _markup(self) -> Markup:
        assert self._family
        return markup_of(self._family)

    @cached_property
    def _calls(self) -> CallParser:
        return CallParser(self._scan, self._markup, self._tools)

    @cached_property
    def _drafts(self) -> CallParser:
        """Reads calls on trial. It is eager, since the prose that may follow them is held meanwhile."""
        return CallParser(self._scan, self._markup, self._tools, eager=True)

    def _reply(self, thinking: ReasoningState) -> Wait[None]:
        if reasoning := self._spelling.reasoning:
            yield from self._thoughts(reasoning, thinking)
        wrapper = self._spelling.wrapper
        wrapped = self._continued
        if wrapper.open and not wrapped:
            wrapped = bool((yield from self._scan.take_spaced(wrapper.open)))
        closer = wrapper.close if wrapped or not wrapper.optional else ""
        if self._constrained:
            yield from self._constrained_answer(closer, may_call=not wrapped)
        else:
            yield from self._free_answer(closer)

    def _thoughts(self, syntax: ReasoningSyntax, thinking: ReasoningState) -> Wait[None]:
        scan = self._scan
        # A model may repeat the prompt's last marker, or think although it was told not to.
        if not self._continued and not (self._constrained and thinking == "closed"):
            if (yield from scan.take_spaced(syntax.opener)):
                thinking = "open"
                yield from self._skip_margin()
            elif (yield from scan.take_spaced(*syntax.closers)):
                thinking = "closed"
            while (yield from scan.take("\n")):
                pass
        if thinking == "open":
            yield from self._open_thoughts(syntax)

    def _open_thoughts(self, syntax: ReasoningSyntax) -> Wait[None]:
        """A call in the reasoning is only a draft, unless the turn ends with it."""
        scan, ends = self._scan, (*syntax.closers, *syntax.ended_by)
        markers = needles(*ends, *((*self._family.triggers, _JSON_CALL) if self._family else ()))
        damaged = ""
        while True:
            space, marker = yield from self._run(Reasoning, markers)
            if not marker or marker in ends:
                break
            start = scan.position
            if start >= self._searched.get(marker, 0):
                head = yield from self._drafts.heads.read(announced=False, in_sentence=space == " ")
                is_read = head.is_whole and (yield from self._drafts.run(head, EventBuffer()))
                draft = scan.since(start).rstrip().removesuffix(syntax.closers[0])
                self._searched[marker] = scan.position
                if is_read and scan.is_over and not scan.cut and syntax.closers[-1] not in draft:
                    scan.seek(start)
                    yield from self._drafts.run(
                        (yield from self._drafts.heads.read(announced=False)), self._out
                    )
                    return
                damaged = draft if head.is_attempt and not is_read else ""
            scan.seek(start)
            self._out.reasoning(space + scan.read(len(marker)))
        if not (marker or scan.cut):
            self.unreadable = damaged
        self._searched.clear()
        yield from scan.take(*syntax.closers)
        yield from self._skip_margin()

    def _free_answer(self, closer: str, ends: Sequence[str] = ()) -> Wait[None]:
        """Reads text and calls, up to one of `ends`."""
        scan, family = self._scan, self._family
        silent = (*self._spelling.silent, closer)
        markers = needles(*ends, *silent, *(_call_starts(family) if family else ()))
        if family and not self._continued:
            yield from self._opening_calls(family, (*ends, *silent))
        while True:
            space, marker = yield from self._run(Text, markers)
            if not marker or marker in ends:
                self._out.text(space)
                return
            if marker in silent:
                scan.read(len(marker))
                if family and (yield from scan.peek()):
                    yield from self._opening_calls(family, silent, announced=marker in family.silent)
                if not scan.is_over:
                    self._out.text(space)
            elif not (yield from self._calls_in_text(marker, space)):
                self._in_fence ^= marker == FENCE
                self._may_hold_call = True
                self._out.text(space + scan.read(len(marker) if marker in (FENCE, _QUOTED_TAG) else 1))

    def _opening_calls(
        self, family: ToolFamily, others: Sequence[str], *, announced: bool = False
    ) -> Wait[bool]:
        """Reads any calls that an answer starts with. Here alone, a mere name may start one."""
        scan = self._scan
        start = scan.position
        yield from scan.spaces()
        first = yield from scan.sees(
            *others, *_CALL_STARTS, *family.triggers, *NAME_PREFIXES, *self._tools.names
        )
        if first and first not in others:
            is_native = first in self._bare_starts(family)
            head = yield from self._calls.heads.read(announced=announced)
            head.is_marked |= announced or is_native or first == ANY_TAG
            if (yield from self._take_calls(head, start, is_alone=True)):
                return True
        scan.seek(start)
        return False

    def _bare_starts(self, family: ToolFamily) -> list[str]:
        """How the calls of a family start that writes no marker before them."""
        bare = (syntax for syntax in family.syntaxes if syntax.bare)
        return [w for s in bare for w in s.opening[:1] or (("{",) if s.in_json else self._tools.names)]

    def _calls_in_text(self, marker: str, space: str) -> Wait[bool]:
        """Reads calls that start at a marker in running text. If there are none, nothing is consumed."""
        scan = self._scan
        start, in_sentence = scan.position, space == " "
        if start < self._searched.get(marker, 0):
            return False
        if marker in ("{", FENCE) and (self._in_fence or in_sentence):
            return False
        backtick = scan.read(1) if marker == _QUOTED_TAG else ""
        quoted = self._in_fence or bool(backtick)
        head = yield from self._calls.heads.read(announced=False, quoted=quoted, in_sentence=in_sentence)
        if head.is_whole and head.is_marked:
            self._out.text(backtick and space + backtick)
        elif not (quoted or in_sentence or head.is_attempt):
            head.is_attempt = head.is_marked = yield from self._closes_lost_call(head)
        is_json = head.depth and (marker == ANY_TAG or not in_sentence)
        is_candidate = head.is_marked or ((is_json or marker in NAME_PREFIXES) and not quoted)
        if is_candidate and (yield from self._take_calls(head, start, is_alone=False)):
            return True
        # The marker may overlap the start of a call, as `>>>` does in `>>>>`.
        self._searched[marker] = scan.position - len(marker)
        scan.seek(start)
        return False

    def _closes_lost_call(self, head: Head) -> Wait[bool]:
        """Whether closing tags here end a call whose start was not recognised."""
        scan, roles = self._scan, set()
        while (tag := (yield from self._markup.take(scan, Role.VALUE_END, Role.CALL_END))) and tag.is_own:
            roles.add(tag.role)
        if not roles:
            return head.is_marked and scan.is_over and scan.cut
        yield from scan.spaces()
        is_last = scan.is_over or bool(tag is None and (yield from self._markup.take(scan, Role.CALL)))
        return is_last and (self._may_hold_call or Role.VALUE_END in roles)

    def _take_calls(self, head: Head, start: int, *, is_alone: bool) -> Wait[bool]:
        """Reads on from a head, and says whether the text from `start` is dealt with as calls.

        Calls without markup are read on trial first, since they count only if the turn ends with them.
        `is_alone`: no text came before them.
        """
        scan = self._scan
        if head.is_whole and not head.is_marked:
            arguments = scan.position
            is_read = yield from self._drafts.run(head, EventBuffer())
            if not (scan.is_over if is_read else is_alone and head.depth):
                return False
            scan.seek(arguments)
        if head.is_whole and (yield from self._calls.run(head, self._out)):
            self._may_hold_call = True
            return True
        is_cut = scan.cut and scan.is_over and (head.is_marked or bool(head.name and head.depth))
        if head.is_whole or head.is_attempt or is_cut:
            yield from self._give_up(start)
            return True
        return False

    def _give_up(self, start: int) -> Wait[None]:
        """Nothing after a call that cannot be read is passed on, since it may be part of that call."""
        ran_out = self._scan.is_over
        text = (yield from self._scan.whole())[start:]
        self.unfinished = self._scan.cut or ran_out
        self.unreadable = "" if self._scan.cut else text.strip()

    def _constrained_answer(self, closer: str, *, may_call: bool) -> Wait[None]:
        """Calls in the family's own syntax, or else an answer in which only a last closer is markup."""
        scan, family = self._scan, self._family
        if family and may_call:
            start = scan.position
            marker = yield from scan.take_spaced(*family.silent, *family.triggers, *self._bare_starts(family))
            if marker not in family.silent:
                scan.seek(start)
            if marker and (yield from self._opening_calls(family, (), announced=marker in family.silent)):
                yield from self._free_answer(closer)
        while True:
            space, marker = yield from self._run(Text, needles(closer))
            scan.read(len(marker))
            if not (yield from scan.peek()):
                self._out.text(space)
                return
            self._out.text(space + marker)

    def _run(self, kind: type[Text | Reasoning], markers: Needles) -> Wait[tuple[str, str]]:
        """Running text up to a marker. Meanwhile `feed` passes harmless pieces on by itself."""
        self._running, self._unsettled = kind, markers.unsettled
        found = yield from self._scan.until(markers, self._out.text if kind is Text else self._out.reasoning)
        self._running = None
        return found

    def _skip_margin(self) -> Wait[None]:
        return self._scan.skip_margin(keep_indent=self._constrained)
