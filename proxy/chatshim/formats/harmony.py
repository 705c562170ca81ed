"""Reads Harmony, where a reply is several messages and each one's header says what it is."""

import re

from chatshim.events import Reasoning, Text
from chatshim.formats.families import HARMONY_CALLS
from chatshim.formats.reader import Reader
from chatshim.formats.scanner import Wait, needles
from chatshim.formats.syntax import MARKER, Thinking

_ENDS = ("<|end|>", "<|call|>", "<|return|>")
_STARTS = ("<|start|>", "<|channel|>")
_HEADER_STARTS = (*_STARTS, "<|constrain|>", "<|message|>", "to=", "assistant<|", "assistant to=")
_RECIPIENT = re.compile(r"to=([^<]+)")
_CONTENT_TYPE = re.compile(r" \w+$")
_CHANNEL = re.compile(r"<\|channel\|>\s*(\w+)")


class HarmonyReader(Reader):
    def _reply(self, thinking: Thinking) -> Wait[None]:
        scan = self._scan
        if thinking == "open":
            yield from self._body(Reasoning)
        elif self._continued:
            yield from self._body(Text)
        while (yield from scan.peek()):
            header = yield from self._header()
            address = "".join(_RECIPIENT.findall(header)[-1:]).strip()
            recipient = _CONTENT_TYPE.sub("", address)
            if name := self._tool_at(address):
                self._out.start_call(name)
                yield from self._arguments(name)
            elif "analysis" in _CHANNEL.findall(header) and not recipient.startswith("functions."):
                self._out.reasoning(recipient and f"to={recipient} ")
                yield from self._body(Reasoning)
            else:
                self._out.text(recipient and f"to={recipient} ")
                yield from self._body(Text)

    def _tool_at(self, address: str) -> str:
        """A content type may follow the name, with no space if the server hides the marker between them."""
        rest = address.removeprefix("functions.")
        for name in self._calls.tools:
            kind = rest.removeprefix(name)
            if rest.startswith(name) and (kind in ("", "json", "code") or kind[0].isspace()):
                return name
        return ""

    def _header(self) -> Wait[str]:
        """Reads up to a message's body. Text with no header is an answer."""
        scan, pieces = self._scan, list[str]()
        start = scan.position
        begun = yield from scan.take_spaced(*_HEADER_STARTS)
        scan.seek(start)
        if not begun:
            if self._cut and "assistant".startswith((yield from scan.peek(len("assistant "))).strip()):
                scan.read()
            return ""
        _, marker = yield from scan.until(needles("<|message|>"), pieces.append)
        header = "".join(pieces)
        if scan.read(len(marker)):
            return header
        self._out.unfinished = "to=" in header
        if not self._cut:
            self._out.text(MARKER.sub("", header))
        return ""

    def _body(self, kind: type[Text | Reasoning]) -> Wait[None]:
        if kind is Text and self._constrained:
            yield from self._run(Text, needles())
            return
        space, _ = yield from self._run(kind, needles(*_ENDS, *_STARTS))
        (self._out.text if kind is Text else self._out.reasoning)(space)
        yield from self._scan.take(*_ENDS)

    def _arguments(self, name: str) -> Wait[None]:
        scan = self._scan
        yield from scan.spaces()
        if (yield from scan.sees(*_ENDS)) or not ((yield from scan.peek()) or self._cut):
            self._out.arguments("{}")
        else:
            yield from self._calls.arguments(HARMONY_CALLS.syntax, name, _ENDS)
        yield from scan.spaces()
        yield from scan.take(*_ENDS)
