"""Reads the head of a tool call: all that comes before its arguments.

In every family that is a name amid markup, or a JSON object that holds the name. Tags, code fences and list
brackets are passed over whatever their number and order, so only the name and the arguments must be right.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from chatshim.grammar import MemberTypes, member_types
from chatshim.parsers.calls.tagged_arguments import TaggedParser
from chatshim.parsers.calls.tags import Markup, Role, Tag
from chatshim.parsers.calls.values import BARE_KEY, json_text, read_value
from chatshim.parsers.scanner import Scanner, Wait
from chatshim.parsers.syntax import SLOT, Tags
from chatshim.request import Tool

MEMBERS = {
    **dict.fromkeys(
        ("name", "tool_name", "function", "tool", "function_name", "tool_call", "tool_calls"), "name"
    ),
    **dict.fromkeys(("arguments", "parameters", "args", "params", "input"), "arguments"),
    **dict.fromkeys(("tool_call_id", "type", "index"), "other"),
    "id": "id",
}
"""The keys that a JSON object may have and still be a call, each with what it holds."""
FENCE = "```"
_AFTER_MENTION = " `'\"*),."
"""What follows a tag that prose only speaks of."""
NAME_PREFIXES = ("functions.", "call:")
"""What some families write directly before a tool's name."""
_MAX_PARTS = 32
_WORD = re.compile(r"[\w.:/-]*")
_LANGUAGE = re.compile(r"[`\w]*")
_BARE_MEMBER = re.compile(r"\w*")
_NAME = re.compile(r"(?:functions\.|call:)?([^\W\d][\w.:/-]*?)(?::[0-9]+)?")
_NUMBERED = re.compile(r":[0-9]+$")
_NAMESPACE_END = re.compile(r"[.:/]|__")


@dataclass
class Head:
    """What was found where a call might start."""

    is_announced: bool
    """The model's own markup says that a call comes, so it may be of a tool that was not offered."""
    is_quoted: bool = False
    """It stands in Markdown code, where markup may be only an example."""
    in_sentence: bool = False
    """It follows a space in running text, where markup may be only mentioned."""
    is_marked: bool = False
    """It has some family's markup, so it cannot be prose."""
    is_attempt: bool = False
    """The model meant a call, even if it could not be read."""
    is_whole: bool = False
    """The name is known and the arguments come next."""
    name: str = ""
    id: str = ""
    is_tagged: bool = False
    arguments: str | None = None
    """Their JSON, if they stood before the name or are left out."""
    depth: int = 0
    """How many JSON objects are open round the arguments."""
    word: str = ""
    """The last word that may be a name."""
    last_tag: Tag | None = None
    """The part that was read last, if it was a tag."""


class Toolbox:
    """The request's tools, found by the names that models write for them."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._types: dict[str, MemberTypes] = {}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The longest first, since one name may start another."""
        return tuple(sorted(self._tools, key=len, reverse=True))

    def find(self, written: str) -> str:
        """The tool that a name means, less any namespace before it and any number after it; else ""."""
        for name in (written, _NUMBERED.sub("", written)):
            for start in (0, *(end.end() for end in _NAMESPACE_END.finditer(name[:256]))):
                if name[start:] in self._tools:
                    return name[start:]
        return ""

    def find_any(self, written: str) -> str:
        """As `find`, but a well-formed name of a tool that was not offered counts too."""
        return self.find(written) or (name[1] if (name := _NAME.fullmatch(written)) else "")

    def types(self, name: str) -> MemberTypes:
        if name not in self._types:
            self._types[name] = member_types(self._tools[name].parameters if name in self._tools else {})
        return self._types[name]


class HeadParser:
    def __init__(self, scan: Scanner, markup: Markup, tools: Toolbox, tagged: TaggedParser) -> None:
        self._scan = scan
        self._markup = markup
        self._family = markup.family
        self._tools = tools
        self._tagged = tagged

    def read(self, *, announced: bool, quoted: bool = False, in_sentence: bool = False) -> Wait[Head]:
        """Reads a head part by part. If it is not whole, the scanner is left where that showed."""
        scan, head = self._scan, Head(announced, is_quoted=quoted, in_sentence=in_sentence)
        start = scan.position
        for _ in range(_MAX_PARTS):
            space = yield from scan.spaces()
            here = scan.position
            if head.name and head.is_marked and "\n" in space:
                head.in_sentence = False
            name = head.name or self._unoffered_name(head, start)
            if name and (yield from self._arguments_begin(head, name)):
                head.name, head.is_whole, head.is_attempt = name, True, True
                break
            if (yield from scan.sees("{")):
                head.is_whole = yield from self._object(head)
                break
            if not (yield from self._part(head)):
                scan.seek(here)
                if head.in_sentence and (space or (yield from scan.peek())) in _AFTER_MENTION:
                    head.is_attempt = False
                break
        return head

    def _part(self, head: Head) -> Wait[bool]:
        """Reads one tag, fence, bracket or word, and says whether it can be part of this head."""
        scan, previous = self._scan, head.last_tag
        head.last_tag = tag = yield from self._markup.read(scan)
        if tag:
            fits = self._note_tag(head, tag, previous)
            if head.is_announced and not (head.in_sentence or tag.closes):
                head.is_attempt |= ((yield from scan.peek()) or "\n") not in _AFTER_MENTION
            return fits
        if mark := (yield from scan.take(FENCE, "[", *self._markup.words)):
            head.is_marked |= mark in self._family.triggers
            head.is_announced |= mark in self._family.triggers and not head.is_quoted
            if mark == FENCE:
                head.is_quoted |= not head.is_announced
                yield from scan.run(_LANGUAGE)
            return True
        word = yield from self._word()
        return bool(word) and self._note_word(head, word, previous)

    def _note_tag(self, head: Head, tag: Tag, previous: Tag | None) -> bool:
        # An unknown word before this tag was prose, and so was an unknown tag in a sentence.
        after_prose = not head.name and (head.word or (head.in_sentence and previous and not head.is_marked))
        if after_prose and tag.role not in (Role.SEPARATOR, Role.ID):
            head.is_attempt |= head.is_announced and tag.role in (Role.KEY, Role.KEY_END, Role.VALUE)
            return False
        if tag.closes and (tag.role or not head.name):
            return False
        head.is_marked |= bool(tag.role)
        head.is_announced |= tag.is_own and not head.is_quoted
        written = tag.label or ("" if tag.role else tag.name)
        is_delimited = head.is_announced and tag.role is Role.CALL and tag.text.endswith(">")
        name = self._tools.find_any(written) if is_delimited else self._tools.find(written)
        if name and head.name in ("", name):
            head.name = name
            head.is_attempt |= head.is_marked and not head.is_quoted
            return True
        return not tag.label and tag.role not in (Role.KEY, Role.VALUE)

    def _note_word(self, head: Head, word: str, previous: Tag | None) -> bool:
        name, is_numbered = self._tools.find(word), _NUMBERED.search(word)
        is_in_id_slot = previous and previous.role is Role.ID and not head.id
        if is_in_id_slot and (head.name or not (name or is_numbered)):
            head.id = word
            return True
        if head.name or (head.word and not previous):
            return False
        head.name, head.word = name, word
        head.id = word if is_numbered else head.id
        head.is_attempt |= head.is_announced and bool(name or word.startswith(self._tools.names))
        return bool(name) or head.is_announced or head.is_marked

    def _word(self) -> Wait[str]:
        """Reads a name or an id. A name ends where a key runs on from it, as in `findpath</arg_key>`."""
        scan, tools = self._scan, self._tools
        start = scan.position
        word = (yield from scan.take(*tools.names)) + (yield from scan.run(_WORD))
        if not tools.find(word) and (yield from self._markup.take(scan, Role.KEY_END)):
            names = (name for name in tools.names if word.startswith(name))
            word = next((name for name in names if word.removeprefix(name) in tools.types(name).keys), word)
            scan.seek(start + len(word))
        return word

    def _unoffered_name(self, head: Head, start: int) -> str:
        """The last word, if the text since `start` ends as the family's own head does. Then it is exact."""
        if not (head.word and head.is_announced):
            return ""
        written = "".join(self._scan.since(start).split())[-512:]
        for syntax in self._family.syntaxes:
            parts = SLOT.split("".join(syntax.call.partition("$arguments")[0].split()))
            pattern = "".join(r"[\w.:/-]+" if SLOT.fullmatch(part) else re.escape(part) for part in parts)
            if not syntax.in_json and re.search(pattern + "$", written):
                return self._tools.find_any(head.word)
        return ""

    def _arguments_begin(self, head: Head, name: str) -> Wait[bool]:
        """Looks past any closing tags for arguments in one of the three notations."""
        scan = self._scan
        start, is_closed = scan.position, False
        while (yield from self._markup.take(scan, Role.CALL_END, Role.VALUE_END)):
            is_closed = True
        yield from scan.spaces()
        here = scan.position
        if (yield from scan.take("(")):
            yield from scan.spaces()
            key = yield from scan.run(BARE_KEY)
            # A name and a parenthesis are also prose, so a keyword must follow.
            begins = yield from scan.sees(*(("=",) if key else (")", '"', "{")))
            here += begins == "{"
        elif not (begins := (yield from scan.sees("{"))) and (yield from self._may_be_tagged(head)):
            head.is_tagged = bool((yield from self._tagged.key(self._tools.types(name))))
        if begins or head.is_tagged:
            scan.seek(here)
            return True
        scan.seek(start)
        is_mention = head.in_sentence and not self._tools.find(name)
        head.arguments = "{}" if is_closed and not is_mention else None
        return bool(head.arguments)

    def _may_be_tagged(self, head: Head) -> Wait[bool]:
        """Spares prose the wait for a key, and other notations the reading of the schema."""
        start = self._scan.position
        tag = yield from self._markup.read(self._scan)
        self._scan.seek(start)
        if tag:
            return tag.role not in (Role.SEPARATOR, Role.ID)
        return head.is_marked and any(isinstance(s.arguments, Tags) for s in self._family.syntaxes)

    def _object(self, head: Head) -> Wait[bool]:
        """Reads a JSON object until both the name and the arguments are found, in either order."""
        scan, syntax = self._scan, self._family.syntax
        head.name, head.depth = "", len(scan.read(1))
        last = scan.position
        find = self._tools.find_any if head.is_announced else self._tools.find
        head.is_attempt |= head.is_announced and bool((yield from scan.sees('"')))
        while key := (yield from self.member()):
            head.is_attempt |= head.is_announced
            holds = syntax.keys.get(key) or MEMBERS.get(key)
            if key == "tool_calls":
                yield from scan.take("[")
                yield from scan.spaces()
            is_object = yield from scan.sees("{")
            name = find(key) if syntax.name_is_key else self._tools.find(key) * head.is_marked
            if is_object and name and not head.name and (not holds or self._tools.find(key)):
                head.name, holds = name, "arguments"
            if is_object and holds == "name":
                head.depth += len(scan.read(1))
            elif is_object and holds == "arguments" and head.name:
                head.is_attempt = True
                return True
            elif not holds or (value := (yield from self.value())) is None:
                return False
            elif holds == "arguments":
                if (arguments := _as_object(value)) is None:
                    return False
                head.arguments = arguments
            elif holds == "name":
                if not (name := find(_as_string(value))):
                    return False
                head.name = name
            elif holds == "id":
                head.id = _as_string(value)
            if head.name and head.arguments:
                return True
            last = scan.position
        # Without arguments, an object is a call only inside markup and with nothing else in it.
        is_bare = scan.since(last).strip() in ("", ",") and (yield from scan.sees("}"))
        head.arguments = "{}"
        return bool(head.name and is_bare and (head.is_marked or head.is_announced))

    def member(self) -> Wait[str]:
        """Consumes the next key of a JSON object, up to its value; "" if there is none."""
        scan = self._scan
        yield from scan.take_spaced(",")
        yield from scan.spaces()
        if (yield from scan.sees('"', "'")):
            key = _as_string((yield from self.value()) or "")
        else:
            key = yield from scan.run(_BARE_MEMBER)
        if not (key and (yield from scan.take_spaced(":"))):
            return ""
        yield from scan.spaces()
        return key

    def value(self) -> Wait[str | None]:
        pieces: list[str] = []
        return "".join(pieces) if (yield from read_value(self._scan, pieces.append)) else None


def _as_string(value: str) -> str:
    """The text of a JSON string; "" for another value, or for one that has no UTF-8 form."""
    text: str = json.loads(value) if value.startswith('"') else ""
    return text if text.encode(errors="ignore").decode() == text else ""


def _as_object(value: str) -> str | None:
    """Arguments may come as null, or in a string as OpenAI's API has them."""
    if value in ("null", '""', "[]"):
        return "{}"
    text = json_text(_as_string(value)) if value.startswith('"') else value
    return text if text and text.startswith("{") else None
