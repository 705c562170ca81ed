"""Parses gpt-oss's Harmony format, where a reply is several messages and a header says what each one is."""

import re

from chatshim.events import Reasoning, Text
from chatshim.markers import MARKER
from chatshim.parsers.calls.heads import Head
from chatshim.parsers.output_parser import OutputParser
from chatshim.parsers.scanner import Wait, search_for
from chatshim.parsers.syntax import ReasoningState

_ENDS = ("<|end|>", "<|call|>", "<|return|>")
_STARTS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>")
_HEADER_STARTS = (*_STARTS, "to=", "assistant<|", "assistant to=", "commentary to=", "analysis to=")
_RECIPIENT = re.compile(r"(?:to=\s*|(?=functions\.))([^<]+)")
_CONTENT_TYPE = re.compile(r"(?:json|code)$")
_CHANNEL = re.compile(r"<\|channel\|>\s*(\w+)")
_NOT_TOOLS = ("assistant", "user", "final", "all")


class HarmonyParser(OutputParser):
    def _read_reply(self, state: ReasoningState) -> Wait[None]:
        scan = self._scan
        if state == "open":
            yield from self._read_body(Reasoning)
        elif self._continued:
            yield from self._read_body(Text)
        while (yield from scan.peek()):
            start = scan.position
            header = yield from self._read_header()
            recipients = [recipient.strip() for recipient in _RECIPIENT.findall(header)]
            recipients = [recipient for recipient in recipients if recipient and recipient not in _NOT_TOOLS]
            if self._family and (recipients or (yield from self._lacks_recipient(header))):
                yield from self._read_call(recipients, header, start)
            else:
                kind = Reasoning if "analysis" in _CHANNEL.findall(header) else Text
                self._out.add(kind, "".join(f"to={recipient} " for recipient in recipients[-1:]))
                yield from self._read_body(kind)

    def _read_header(self) -> Wait[str]:
        """Reads up to a message's body and returns the header. An answer may lack one."""
        scan, pieces = self._scan, list[str]()
        if not (yield from scan.look(scan.take_spaced(*_HEADER_STARTS))):
            if scan.cut and "assistant".startswith((yield from scan.peek(len("assistant "))).strip()):
                scan.read()
            return ""
        _, marker = yield from scan.until(search_for("<|message|>", "{"), pieces.append)
        while (yield from scan.take("<|message|>")):
            pass
        header = "".join(pieces)
        if not (marker or scan.cut or "to=" in header):
            self._out.text(MARKER.sub("", header))
        return header

    def _lacks_recipient(self, header: str) -> Wait[bool]:
        """Returns whether a message that is addressed to nobody holds a call's arguments all the same."""
        is_for_tool = header and not {"final", "analysis"} & set(_CHANNEL.findall(header))
        return bool(is_for_tool and not self._constrained and (yield from self._scan.sees('{"')))

    def _read_call(self, recipients: list[str], header: str, start: int) -> Wait[None]:
        scan = self._scan
        yield from scan.spaces()
        if not recipients:
            head = yield from self._calls.parser.read_head(announced=True)
        else:
            head = Head(is_announced=True, name=self._recipient_tool(recipients))
            if (yield from scan.sees(*_ENDS)) or scan.at_end_of_turn:
                head.arguments = "{}" if scan.since(start).rstrip().endswith("<|message|>") else None
            head.is_complete = bool(head.name and (head.arguments or (yield from scan.sees("{"))))
        is_read = head.is_complete and (yield from self._calls.parser.read_call(head, self._out))
        if is_read:
            yield from self._calls.parser.skip_closers()
        if not is_read or (yield from scan.sees('"')):
            yield from self._calls.give_up(start)
        yield from scan.take(*_ENDS)

    def _recipient_tool(self, recipients: list[str]) -> str:
        # A content type may follow the name, with no space if the server hides the marker between them.
        for recipient in reversed(recipients):
            for written in (recipient, recipient.rpartition(" ")[0], recipient.split()[0]):
                if name := self._tools.find(written) or self._tools.find(_CONTENT_TYPE.sub("", written)):
                    return name
        return self._tools.find(recipients[-1].split()[0], or_unknown=True)

    def _read_body(self, kind: type[Text | Reasoning]) -> Wait[None]:
        if kind is Reasoning:
            space = yield from self._read_reasoning_text((*_ENDS, *_STARTS))
            self._out.add(Reasoning, space)
        elif self._constrained:
            yield from self._read_until(Text, search_for())
        else:
            yield from self._read_free_answer("", (*_ENDS, *_STARTS))
        yield from self._scan.take(*_ENDS)
