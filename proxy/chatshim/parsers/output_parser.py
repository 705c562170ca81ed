"""Splits a reply into reasoning, text and tool calls while it streams."""

from collections.abc import Callable, Sequence
from functools import partial

from chatshim.events import Event, Reasoning, Text
from chatshim.parsers.calls.finder import CallFinder
from chatshim.parsers.calls.tags import TagScanner
from chatshim.parsers.calls.tool_names import ToolIndex
from chatshim.parsers.event_buffer import EventBuffer
from chatshim.parsers.families import TOOL_FAMILIES
from chatshim.parsers.scanner import MarkerSearch, Wait, search_for
from chatshim.parsers.syntax import OutputSyntax, ReasoningState, ReasoningSyntax
from chatshim.request import Tool

_JSON_STARTS = ('{"', "{\n")
_RunningText = tuple[type[Text | Reasoning], Callable[[str], object]]
"""The kind of text that is being read, and a test for the pieces that might end it."""


class OutputParser:
    """Parses one reply: feed it the text in pieces, then close it. How the text is split does not matter."""

    def __init__(
        self,
        syntax: OutputSyntax,
        state: ReasoningState,
        tools: Sequence[Tool],
        *,
        constrained: bool = False,
        continued: bool = False,
    ) -> None:
        self.unfinished = False
        """After `close`: the text ended inside a call."""
        self.unreadable = ""
        """After `close`: the text of a call that the model wrote, but that cannot be read with certainty."""
        self._syntax = syntax
        self._family = syntax.calls if tools else None
        self._constrained = constrained
        self._continued = continued
        self._tools = ToolIndex(tools)
        self._scan = TagScanner(syntax.calls or TOOL_FAMILIES["generic"])
        self._out = EventBuffer()
        self._calls = CallFinder(self._scan, self._tools, self._out)
        self._running: _RunningText | None = None
        self._direct: _RunningText | None = None
        """The running text while none of it is held back. Most tokens then bypass the generators."""
        self._steps = self._read_reply(state)

    def feed(self, text: str) -> list[Event]:
        if self._direct:
            kind, must_hold = self._direct
            if not must_hold(text):
                return [kind(text)]
        self._scan.add(text)
        next(self._steps)
        self._direct = self._running if self._running and self._scan.drained else None
        return self._out.collect()

    def close(self, *, cut: bool = False) -> list[Event]:
        """Returns the last events. `cut` means that a limit or a stop string ended the text."""
        self._scan.ended, self._scan.cut = True, cut
        next(self._steps, None)
        self.unfinished, self.unreadable = self._calls.unfinished, self._calls.unreadable
        return self._out.collect()

    def _read_reply(self, state: ReasoningState) -> Wait[None]:
        if reasoning := self._syntax.reasoning:
            # A model may repeat the prompt's last marker, or reason although it was told not to.
            if not self._continued and not (self._constrained and state == "closed"):
                state = yield from self._read_first_marker(reasoning, state)
            if state == "open":
                yield from self._read_reasoning(reasoning)
        wrapper = self._syntax.wrapper
        wrapped = self._continued or bool(wrapper.open and (yield from self._scan.take_spaced(wrapper.open)))
        closer = wrapper.close if wrapped or not wrapper.optional else ""
        if self._constrained:
            yield from self._read_constrained_answer(closer, may_call=not wrapped)
        else:
            yield from self._read_free_answer(closer)

    def _read_first_marker(self, syntax: ReasoningSyntax, state: ReasoningState) -> Wait[ReasoningState]:
        """Consumes a reasoning marker that starts the reply, and returns the state after it."""
        scan = self._scan
        if (yield from scan.take_spaced(syntax.opener)):
            state = "open"
            yield from scan.skip_margin(keep_indent=self._constrained)
        elif (yield from scan.take_spaced(*syntax.closers)):
            state = "closed"
        while (yield from scan.take("\n")):
            pass
        return state

    def _read_reasoning(self, syntax: ReasoningSyntax) -> Wait[None]:
        triggers = self._family.triggers if self._family else ()
        yield from self._read_reasoning_text(syntax.closers, syntax.ended_by, triggers)
        yield from self._scan.take(*syntax.closers)
        yield from self._scan.skip_margin(keep_indent=self._constrained)

    def _read_reasoning_text(
        self, closers: Sequence[str], ended_by: Sequence[str] = (), triggers: Sequence[str] = ()
    ) -> Wait[str]:
        """Reads reasoning, and any calls with which the turn ends. Returns the space before its end."""
        scan, ends = self._scan, (*closers, *ended_by)
        markers = search_for(*ends, *triggers, *(_JSON_STARTS if self._family else ()))
        while True:
            space, marker = yield from self._read_until(Reasoning, markers)
            if not marker or marker in ends:
                break
            if (yield from self._calls.read_in_reasoning(marker, space, closers)):
                return ""
            self._out.add(Reasoning, space + scan.read(len(marker)))
        if marker or scan.cut:
            self._calls.forget_drafts()
        return space

    def _read_free_answer(self, closer: str, ends: Sequence[str] = ()) -> Wait[None]:
        """Reads text and calls, up to one of `ends`."""
        scan, family = self._scan, self._family
        ignored = (*self._syntax.ignored, closer)
        markers = search_for(*ends, *ignored, *(self._calls.text_markers() if family else ()))
        if family and not self._continued:
            yield from self._calls.read_at_start((*ends, *ignored))
        while True:
            space, marker = yield from self._read_until(Text, markers)
            if not marker or marker in ends:
                self._out.text(space)
                return
            if marker in ignored:
                scan.read(len(marker))
                if family and (yield from scan.peek()):
                    yield from self._calls.read_at_start(ignored, announced=marker in family.ignored)
                if not scan.at_end:
                    self._out.text(space)
            else:
                yield from self._calls.read_in_text(marker, space)

    def _read_constrained_answer(self, closer: str, *, may_call: bool) -> Wait[None]:
        """Reads calls in the family's own syntax, or else text in which only a final `closer` is markup."""
        scan, family = self._scan, self._family
        if family and may_call:
            announced = bool((yield from scan.take_spaced(*family.ignored)))
            starts = (*family.triggers, *self._calls.bare_starts())
            may_be_call = announced or (yield from scan.look(scan.take_spaced(*starts)))
            if may_be_call and (yield from self._calls.read_at_start((), announced=announced)):
                yield from self._read_free_answer(closer)
        while True:
            space, marker = yield from self._read_until(Text, search_for(closer))
            scan.read(len(marker))
            if not (yield from scan.peek()):
                self._out.text(space)
                return
            self._out.text(space + marker)

    def _read_until(self, kind: type[Text | Reasoning], markers: MarkerSearch) -> Wait[tuple[str, str]]:
        """Emits running text up to a marker, and returns the space before the marker and the marker."""
        self._running = kind, markers.must_hold
        found = yield from self._scan.until(markers, partial(self._out.add, kind))
        self._running = None
        return found
