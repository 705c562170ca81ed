"""Reads Harmony, where a reply is several messages and each one's header says what it is."""

import re

from chatshim.events import Reasoning, Text
from chatshim.markers import MARKER
from chatshim.parsers.calls.heads import Head
from chatshim.parsers.output_parser import OutputParser
from chatshim.parsers.scanner import Wait, needles
from chatshim.parsers.syntax import ReasoningState

_ENDS = ("<|end|>", "<|call|>", "<|return|>")
_STARTS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>")
_HEADER_STARTS = (*_STARTS, "to=", "assistant<|", "assistant to=", "commentary to=", "analysis to=")
_RECIPIENT = re.compile(r"(?:to=\s*|(?=functions\.))([^<]+)")
_CONTENT_TYPE = re.compile(r"(?:json|code)$")
_CHANNEL = re.compile(r"<\|channel\|>\s*(\w+)")
_NOT_TOOLS = ("assistant", "user", "final", "all")


class HarmonyParser(OutputParser):
    def _reply(self, thinking: ReasoningState) -> Wait[None]:
        scan = self._scan
        if thinking == "open":
            yield from self._body(Reasoning)
        elif self._continued:
            yield from self._body(Text)
        while (yield from scan.peek()):
            start = scan.position
            header = yield from self._header()
            addresses = [address.strip() for address in _RECIPIENT.findall(header)]
            addresses = [address for address in addresses if address and address not in _NOT_TOOLS]
            channels = _CHANNEL.findall(header)
            if self._family and (addresses or (yield from self._lacks_recipient(header))):
                yield from self._call(addresses, header, start)
            else:
                kind = Reasoning if "analysis" in channels else Text
                self._emit(kind, "".join(f"to={address} " for address in addresses[-1:]))
                yield from self._body(kind)

    def _header(self) -> Wait[str]:
        """Reads up to a message's body. Text with no header is an answer."""
        scan, pieces = self._scan, list[str]()
        start = scan.position
        begun = yield from scan.take_spaced(*_HEADER_STARTS)
        scan.seek(start)
        if not begun:
            if scan.cut and "assistant".startswith((yield from scan.peek(len("assistant "))).strip()):
                scan.read()
            return ""
        _, marker = yield from scan.until(needles("<|message|>", "{"), pieces.append)
        while (yield from scan.take("<|message|>")):
            pass
        header = "".join(pieces)
        if not (marker or scan.cut or "to=" in header):
            self._out.text(MARKER.sub("", header))
        return header

    def _lacks_recipient(self, header: str) -> Wait[bool]:
        """Whether a message that is addressed to nobody holds a call's arguments all the same."""
        is_for_tool = header and not {"final", "analysis"} & set(_CHANNEL.findall(header))
        return bool(is_for_tool and not self._constrained and (yield from self._scan.sees('{"')))

    def _call(self, addresses: list[str], header: str, start: int) -> Wait[None]:
        scan = self._scan
        yield from scan.spaces()
        if not addresses:
            head = yield from self._calls.heads.read(announced=True)
        else:
            head = Head(is_announced=True, name=self._tool_at(addresses))
            if (yield from scan.sees(*_ENDS)) or (scan.is_over and not scan.cut):
                head.arguments = "{}" if scan.since(start).rstrip().endswith("<|message|>") else None
            head.is_whole = bool(head.name and (head.arguments or (yield from scan.sees("{"))))
        is_read = head.is_whole and (yield from self._calls.call(head, self._out))
        if is_read:
            yield from self._calls.closers()
        if not is_read or (yield from scan.sees('"')):
            yield from self._give_up(start)
        yield from scan.take(*_ENDS)

    def _tool_at(self, addresses: list[str]) -> str:
        """A content type may follow the name, with no space if the server hides the marker between them."""
        for address in reversed(addresses):
            for written in (address, address.rpartition(" ")[0], address.split()[0]):
                if name := self._tools.find(written) or self._tools.find(_CONTENT_TYPE.sub("", written)):
                    return name
        return self._tools.find_any(addresses[-1].split()[0])

    def _body(self, kind: type[Text | Reasoning]) -> Wait[None]:
        if kind is Reasoning:
            space, _ = yield from self._run(kind, needles(*_ENDS, *_STARTS))
            self._out.reasoning(space)
        elif self._constrained:
            yield from self._run(Text, needles())
        else:
            yield from self._free_answer("", (*_ENDS, *_STARTS))
        yield from self._scan.take(*_ENDS)

    def _emit(self, kind: type[Text | Reasoning], text: str) -> None:
        (self._out.text if kind is Text else self._out.reasoning)(text)
