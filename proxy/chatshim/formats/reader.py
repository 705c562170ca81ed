"""Splits a reply into thoughts, text and calls while it streams."""

from collections.abc import Sequence

from chatshim.events import Event, Reasoning, Text
from chatshim.formats.calls import CallReader
from chatshim.formats.scanner import SPACE, Needles, Scanner, Wait, needles
from chatshim.formats.syntax import CallSyntax, Spelling, Thinking, ThoughtSyntax
from chatshim.formats.transcript import Transcript
from chatshim.request import Tool


class Reader:
    """Feed it a reply in pieces, then close it. Where the pieces are cut makes no difference."""

    def __init__(
        self,
        spelling: Spelling,
        thinking: Thinking,
        tools: Sequence[Tool],
        *,
        constrained: bool = False,
        continued: bool = False,
    ) -> None:
        self._spelling = spelling
        self._tools = tools
        self._constrained = constrained
        self._continued = continued
        self._scan = Scanner()
        self._out = Transcript()
        self._calls = CallReader(self._scan, self._out, tools)
        self._cut = False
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
        """With `cut`, a limit ended the text: markup that had yet to name its tool is not content."""
        self._cut = cut
        self._scan.ended = True
        next(self._parser, None)
        return self._out.collect()

    @property
    def unfinished(self) -> bool:
        """After `close`: the text ended inside a call."""
        return self._out.unfinished

    def _reply(self, thinking: Thinking) -> Wait[None]:
        if thoughts := self._spelling.thoughts:
            yield from self._thoughts(thoughts, thinking)
        wrapper = self._spelling.wrapper
        wrapped = self._continued
        if wrapper.open and not wrapped:
            wrapped = bool((yield from self._scan.take_spaced(wrapper.open)))
        closer = wrapper.close if wrapped or not wrapper.optional else ""
        if self._constrained:
            yield from self._constrained_answer(closer, may_call=not wrapped)
        else:
            yield from self._free_answer(closer, may_call=not wrapped)

    def _thoughts(self, syntax: ThoughtSyntax, thinking: Thinking) -> Wait[None]:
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
            yield from self._run(Reasoning, needles(*syntax.closers, *syntax.ended_by))
            yield from scan.take(*syntax.closers)
            yield from self._skip_margin()

    def _free_answer(self, closer: str, *, may_call: bool) -> Wait[None]:
        scan = self._scan
        family = self._spelling.calls if self._tools else None
        syntaxes = family.syntaxes if family else ()
        silent = (*self._spelling.silent, closer)
        markers = needles(*silent, *(family.triggers if family else ()))
        bare = [syntax for syntax in syntaxes if syntax.bare]
        if bare and may_call:
            yield from self._try_calls(bare)
        while True:
            space, marker = yield from self._run(Text, markers)
            if not marker:
                return
            if marker in silent:
                scan.read(len(marker))
                if (yield from scan.peek()):
                    yield from self._try_calls(bare, space)
            else:
                start = scan.position
                announced = [syntax for syntax in syntaxes if marker in syntax.triggers]
                if not (yield from self._try_calls(announced, space, marker)) and scan.position == start:
                    self._out.text(scan.read(1))

    def _constrained_answer(self, closer: str, *, may_call: bool) -> Wait[None]:
        """Calls, or else an answer in which no marker means anything but a closer at the very end."""
        scan, family = self._scan, self._spelling.calls
        if family and self._tools and may_call:
            start = scan.position
            marker = yield from scan.take_spaced(*family.triggers, *family.silent)
            if marker not in family.silent:
                scan.seek(start)
            fitting = [s for s in family.syntaxes if marker in s.triggers] or [
                s for s in family.syntaxes if s.bare
            ]
            if (yield from self._try_calls(fitting, marker=marker)):
                yield from self._free_answer(closer, may_call=False)
        while True:
            space, marker = yield from self._run(Text, needles(closer))
            scan.read(len(marker))
            if not (yield from scan.peek()):
                self._out.text(space)
                return
            self._out.text(space + marker)

    def _try_calls(self, syntaxes: Sequence[CallSyntax], space: str = "", marker: str = "") -> Wait[bool]:
        """Reads a run of calls in the first syntax that fits. If none does, what was read is content."""
        scan = self._scan
        start = furthest = scan.position
        for syntax in syntaxes:
            scan.seek(start)
            if (yield from self._calls.call(syntax, first=True)):
                yield from self._further_calls(syntax)
                return True
            furthest = max(furthest, scan.position)
        self._give_back(start, furthest, space, marker)
        return False

    def _further_calls(self, syntax: CallSyntax) -> Wait[None]:
        scan = self._scan
        while (yield from self._calls.closing(syntax)):
            yield from self._skip_margin()
            start = scan.position
            if not (yield from self._calls.call(syntax, first=False)):
                self._give_back(start, scan.position, announced=True)
                return
        yield from self._skip_margin()

    def _give_back(
        self, start: int, stop: int, space: str = "", marker: str = "", *, announced: bool = False
    ) -> None:
        """Makes content of what was not a call. It is not searched again, so time stays linear."""
        scan = self._scan
        scan.seek(start)
        if self._cut and (marker or announced):
            self._out.unfinished |= bool(scan.read().strip())
            return
        text = scan.read(stop - start).rstrip(SPACE)
        if text == marker:
            text = ""
        scan.seek(start + len(text))
        self._out.text(space + text)

    def _run(self, kind: type[Text | Reasoning], markers: Needles) -> Wait[tuple[str, str]]:
        """Running text up to a marker. Meanwhile `feed` passes harmless pieces on by itself."""
        self._running, self._unsettled = kind, markers.unsettled
        found = yield from self._scan.until(markers, self._out.text if kind is Text else self._out.reasoning)
        self._running = None
        return found

    def _skip_margin(self) -> Wait[None]:
        """Passes the space after a marker, but not the indentation of a new line."""
        scan = self._scan
        space = yield from scan.spaces()
        if ("\n" in space or self._constrained) and not scan.drained:
            scan.seek(scan.position - len(space.rpartition("\n")[2]))
