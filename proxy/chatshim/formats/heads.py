"""Reads the head of a tool call: all that comes before its arguments.

In every family that is a name amid markup, or a JSON object that holds the name. Tags, code fences and list
brackets are passed over whatever their number and order, so only the name and the arguments must be right.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from chatshim.formats.markup import Markup, Role, Tag
from chatshim.formats.scanner import Scanner, Wait
from chatshim.formats.syntax import SLOT, Tags
from chatshim.formats.tagged import TaggedReader
from chatshim.formats.values import BARE_KEY, json_text, read_value
from chatshim.grammar.members import MemberTypes, member_types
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


class Toolbox:
    """The request's tools, found by the names that models write for them."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._types: dict[str, MemberTypes] = {}

    @cached_property
    def names(self) -> list[str]:
        """The longest first, since one name may start another."""
        return sorted(self._tools, key=len, reverse=True)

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


class HeadReader:
    def __init__(self, scan: Scanner, markup: Markup, tools: Toolbox, tagged: TaggedReader) -> None:
        self._scan = scan
        self._markup = markup
        self._family = markup.family
        self._tools = tools
        self._tagged = tagged

    def read(self, *, announced: bool, quoted: bool = False, in_sentence: bool = False) -> Wait[Head]:
        """If the head is not whole, the scanner is left where that showed.

        `quoted`: it stands in Markdown code, where markup may be only an example.
        """
        scan, head = self._scan, Head(announced)
        start, tag, word = scan.position, None, ""
        while True:
            space = yield from scan.spaces()
            here = scan.position
            if tag and tag.role and "\n" in space and head.name:
                in_sentence = False
            if word and not head.name and head.is_announced and self._is_well_formed(start):
                head.name = self._tools.find_any(word)
            is_certain = bool(self._tools.find(head.name)) or not in_sentence
            if head.name and (yield from self._arguments_begin(head, may_be_empty=is_certain)):
                head.is_whole = head.is_attempt = True
                return head
            if word and not self._tools.find(head.name) and not (tag and tag.label):
                head.name = ""
            if (yield from scan.sees("{")):
                head.is_whole = yield from self._object(head)
                return head
            previous, tag = tag, (yield from self._markup.read(scan))
            if tag:
                # An unknown word before a tag is prose, and so is an unknown tag in a sentence.
                after_prose = bool(word or (in_sentence and previous and not head.is_marked))
                fits = self._note_tag(head, tag, after_prose=after_prose and not head.name, quoted=quoted)
                if head.is_announced and not (in_sentence or tag.closes):
                    head.is_attempt |= ((yield from scan.peek()) or "\n") not in _AFTER_MENTION
                if not fits:
                    break
            elif mark := (yield from scan.take(FENCE, "[", *self._markup.words)):
                head.is_marked |= mark in self._family.triggers
                head.is_announced |= mark in self._family.triggers and not quoted
                if mark == FENCE:
                    quoted |= not head.is_announced
                    yield from scan.run(_LANGUAGE)
            elif (found := (yield from self._word())) and self._note_word(head, found, previous, word):
                word = found if _NUMBERED.search(found) or found != head.id else word
            else:
                scan.seek(here)
                head.is_attempt &= not (in_sentence and (space or (yield from scan.peek())) in _AFTER_MENTION)
                break
        scan.seek(here)
        return head

    def _note_tag(self, head: Head, tag: Tag, *, after_prose: bool, quoted: bool) -> bool:
        """Takes in what a tag says, and returns whether it can be part of this head."""
        if after_prose and tag.role not in (Role.SEPARATOR, Role.ID):
            head.is_attempt |= head.is_announced and tag.role in (Role.KEY, Role.KEY_END, Role.VALUE)
            return False
        if tag.closes and (tag.role or not head.name):
            return False
        head.is_marked |= bool(tag.role)
        head.is_announced |= tag.is_own and not quoted
        written = tag.label or ("" if tag.role else tag.name)
        is_delimited = head.is_announced and tag.role is Role.CALL and tag.text.endswith(">")
        name = self._tools.find_any(written) if is_delimited else self._tools.find(written)
        if name and head.name in ("", name):
            head.name = name
            head.is_attempt |= head.is_marked and not quoted
            return True
        return not tag.label and tag.role not in (Role.KEY, Role.VALUE)

    def _note_word(self, head: Head, word: str, after: Tag | None, earlier: str) -> bool:
        """Takes in a word that is the tool's name or the call's id, and returns whether it can be one."""
        name = self._tools.find(word)
        if after and after.role is Role.ID and not (head.id or (name and not head.name)):
            head.id = word
            return True
        if head.name or (earlier and not after):
            return False
        if _NUMBERED.search(word):
            head.id = word
        head.name = name
        head.is_attempt |= head.is_announced and (bool(name) or word.startswith((*self._tools.names,)))
        return bool(name) or head.is_announced or head.is_marked

    def _word(self) -> Wait[str]:
        """A name ends early where a key runs on from it, as in `searchquery</arg_key>`."""
        scan = self._scan
        name = yield from scan.take(*self._tools.names)
        end = scan.position
        rest = yield from scan.run(_WORD)
        if name and rest and (yield from self._markup.take(scan, Role.KEY_END)):
            whole = name + rest
            names = [each for each in self._tools.names if whole.startswith(each)]
            name = next((n for n in names if whole.removeprefix(n) in self._tools.types(n).keys), whole)
            scan.seek(end + len(name) - (len(whole) - len(rest)))
            return name
        return name + rest

    def _is_well_formed(self, start: int) -> bool:
        """Whether the text since `start` ends as the family's own head does, so that its name is exact."""
        written = "".join(self._scan.since(start).split())[-512:]
        for syntax in self._family.syntaxes:
            parts = SLOT.split("".join(syntax.call.partition("$arguments")[0].split()))
            pattern = "".join(r"[\w.:/-]+" if SLOT.fullmatch(part) else re.escape(part) for part in parts)
            if not syntax.in_json and re.search(pattern + "$", written):
                return True
        return False

    def _arguments_begin(self, head: Head, *, may_be_empty: bool) -> Wait[bool]:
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
            head.is_tagged = bool((yield from self._tagged.key(self._tools.types(head.name))))
        if begins or head.is_tagged:
            scan.seek(here)
            return True
        scan.seek(start)
        head.arguments = "{}" if is_closed and may_be_empty else None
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
        find = self._tools.find_any if head.is_announced else self._tools.find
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
        head.arguments = "{}"
        return bool(head.name and (head.is_marked or head.is_announced) and (yield from scan.sees("}")))

    def member(self) -> Wait[str]:
        """Consumes the next key of a JSON object, up to its value; "" if there is none."""
        scan = self._scan
        yield from scan.take_spaced(",")
        yield from scan.spaces()
        if (yield from scan.sees('"', "'")):
            key = _as_string((yield from self.value()) or "")
        else:
            key = yield from scan.run(_BARE_MEMBER)
        if not key or not (yield from scan.take_spaced(":")):
            return "" if not key else "?"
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
