"""Reads the head of a tool call, which is everything before its arguments.

In every family the head is a name amid markup, or the start of a JSON object that holds the name. Tags, code
fences and list brackets are skipped whatever their number and order, and only count as evidence of a call.
"""

import re
from dataclasses import dataclass

from chatshim.parsers.calls.keys import read_key
from chatshim.parsers.calls.tags import Role, Tag, TagScanner
from chatshim.parsers.calls.tool_names import CALL_NUMBER, ToolIndex
from chatshim.parsers.calls.values import BARE_KEY, decode_string, json_text, read_json, read_member_key
from chatshim.parsers.scanner import Wait
from chatshim.parsers.syntax import SLOT, Tags

_NAME_KEYS = ("name", "tool_name", "function_name", "function", "tool")
_WRAPPER_KEYS = ("function_call", "tool_call", "tool_calls")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "tool_input", "tool_args")
CALL_KEYS = {
    **dict.fromkeys(_NAME_KEYS + _WRAPPER_KEYS, "name"),
    **dict.fromkeys(_ARGUMENT_KEYS, "arguments"),
    **dict.fromkeys(("tool_call_id", "type", "index"), "other"),
    "id": "id",
}
"""The keys that a JSON object may have and still be a call, each with what it holds."""
FENCE = "```"
_AFTER_MENTION = " `'\"*),."
"""The characters that follow a tag which prose only mentions."""
_MAX_PARTS = 32
_WORD = re.compile(r"[\w.:/-]*")
_FENCE_LANGUAGE = re.compile(r"[`\w]*")


@dataclass
class Head:
    """The text at a place where a call might start: the evidence that it is one, and what it says."""

    has_markup: bool = False
    """It has some family's markup, so a call that can be read from here is no prose."""
    is_announced: bool = False
    """It has the model's own markup, so even a tool that the request lacks may be called."""
    is_intended: bool = False
    """The model meant a call, so it is an error if none can be read."""
    is_complete: bool = False
    """The name is known, and the arguments come next or are known too."""
    name: str = ""
    id: str = ""
    arguments: str | None = None
    """The arguments as JSON, if they stood before the name or are left out."""
    is_tagged: bool = False
    """The arguments are raw values between tags."""
    depth: int = 0
    """How many JSON objects are open around the arguments."""


class HeadParser:
    """Reads one head. Markup may be an example if `quoted` as Markdown code, or a mention `in_sentence`."""

    def __init__(
        self, scan: TagScanner, tools: ToolIndex, *, announced: bool, quoted: bool, in_sentence: bool
    ) -> None:
        self._scan, self._tools = scan, tools
        self._quoted, self._in_sentence = quoted, in_sentence
        self._head = Head(is_announced=announced)
        self._last_word = ""
        self._previous_tag: Tag | None = None

    def read(self) -> Wait[Head]:
        """Reads part after part, until the arguments begin or a part cannot belong to a head."""
        scan, head = self._scan, self._head
        start = scan.position
        for _ in range(_MAX_PARTS):
            space = yield from scan.spaces()
            if head.name and head.has_markup and "\n" in space:
                self._in_sentence = False
            name = head.name or self._unknown_name(start)
            if name and (yield from self._reach_arguments(name)):
                head.name, head.is_complete, head.is_intended = name, True, True
                break
            if (yield from scan.sees("{")):
                head.is_complete = yield from self._read_object()
                break
            if not (yield from scan.attempt(self._read_part())):
                if self._in_sentence and (space or (yield from scan.peek())) in _AFTER_MENTION:
                    head.is_intended = False
                break
        return head

    def _read_part(self) -> Wait[bool]:
        """Reads one tag, fence, bracket or word, and returns whether it can belong to this head."""
        scan, head, previous = self._scan, self._head, self._previous_tag
        self._previous_tag = tag = yield from scan.tag()
        if tag:
            belongs = self._add_tag(tag, previous)
            if head.is_announced and not (self._in_sentence or tag.closes):
                head.is_intended |= ((yield from scan.peek()) or "\n") not in _AFTER_MENTION
            return belongs
        if mark := (yield from scan.take(FENCE, "[", *scan.markup.keywords)):
            if mark in scan.family.triggers:
                self._add_markup(is_own=True)
            if mark == FENCE:
                self._quoted |= not head.is_announced
                yield from scan.run(_FENCE_LANGUAGE)
            return True
        word = yield from self._read_word()
        return bool(word) and self._add_word(word, previous)

    def _add_markup(self, *, is_own: bool) -> None:
        self._head.has_markup = True
        self._head.is_announced |= is_own and not self._quoted

    def _add_tag(self, tag: Tag, previous: Tag | None) -> bool:
        """Takes what a tag says of the call, and returns whether it can belong to this head."""
        head = self._head
        # An unknown word before this tag was prose, and so was an unknown tag in a sentence.
        follows_prose = self._last_word or (self._in_sentence and previous and not head.has_markup)
        if follows_prose and not head.name and tag.role not in (Role.SEPARATOR, Role.ID):
            head.is_intended |= head.is_announced and tag.role in (Role.KEY, Role.KEY_END, Role.VALUE)
            return False
        if tag.closes and (tag.role or not head.name):
            return False
        if tag.role:
            self._add_markup(is_own=tag.is_own)
        is_delimited = head.is_announced and tag.role is Role.CALL and tag.text.endswith(">")
        name = self._tools.find(tag.label or ("" if tag.role else tag.name), or_unknown=is_delimited)
        if name and head.name in ("", name):
            head.name = name
            head.is_intended |= head.has_markup and not self._quoted
            return True
        return not tag.label and tag.role not in (Role.KEY, Role.VALUE)

    def _add_word(self, word: str, previous: Tag | None) -> bool:
        """Takes a word as the call's id or name, and returns whether it can belong to this head."""
        head, name, is_numbered = self._head, self._tools.find(word), CALL_NUMBER.search(word)
        is_in_id_slot = previous and previous.role is Role.ID and not head.id
        if is_in_id_slot and (head.name or not (name or is_numbered)):
            head.id = word
            return True
        if head.name or (self._last_word and not previous):
            return False
        head.name, self._last_word = name, word
        head.id = word if is_numbered else head.id
        head.is_intended |= head.is_announced and bool(name or word.startswith(self._tools.names))
        return bool(name) or head.is_announced or head.has_markup

    def _read_word(self) -> Wait[str]:
        """Reads a name or an id. A name ends where a key runs on from it, as in `findpath</arg_key>`."""
        scan, tools = self._scan, self._tools
        start = scan.position
        word = (yield from scan.take(*tools.names)) + (yield from scan.run(_WORD))
        if not tools.find(word) and (yield from scan.tag(Role.KEY_END)):
            names = (name for name in tools.names if word.startswith(name))
            word = next((name for name in names if word.removeprefix(name) in tools.types(name).keys), word)
            scan.seek(start + len(word))
        return word

    def _unknown_name(self, start: int) -> str:
        """Returns the last word as a tool's name, if the family's exact markup surrounds it; otherwise ""."""
        if not (self._last_word and self._head.is_announced):
            return ""
        written = "".join(self._scan.since(start).split())[-512:]
        for syntax in self._scan.family.syntaxes:
            parts = SLOT.split("".join(syntax.call.partition("$arguments")[0].split()))
            pattern = "".join(r"[\w.:/-]+" if SLOT.fullmatch(part) else re.escape(part) for part in parts)
            if not syntax.in_json and re.search(pattern + "$", written):
                return self._tools.find(self._last_word, or_unknown=True)
        return ""

    def _reach_arguments(self, name: str) -> Wait[bool]:
        """Returns whether arguments come next, after any closing tags, or the call is closed without any."""
        scan, head = self._scan, self._head
        start, is_closed = scan.position, False
        while (yield from scan.tag(Role.CALL_END, Role.VALUE_END)):
            is_closed = True
        yield from scan.spaces()
        here = scan.position
        if (yield from scan.take("(")):
            yield from scan.spaces()
            # Prose has names before parentheses too, so a keyword or a literal must follow.
            keyword = yield from scan.run(BARE_KEY)
            begins = yield from scan.sees(*(("=",) if keyword else (")", '"', "{")))
            here += begins == "{"
        elif not (begins := (yield from scan.sees("{"))) and (yield from self._may_be_tagged()):
            head.is_tagged = bool((yield from read_key(scan, self._tools.types(name))))
        if begins or head.is_tagged:
            scan.seek(here)
            return True
        scan.seek(start)
        is_mention = self._in_sentence and not self._tools.find(name)
        head.arguments = "{}" if is_closed and not is_mention else None
        return bool(head.arguments)

    def _may_be_tagged(self) -> Wait[bool]:
        """Returns whether to look for a tagged key, which holds prose back and needs the tool's schema."""
        if tag := (yield from self._scan.look(self._scan.tag())):
            return tag.role not in (Role.SEPARATOR, Role.ID)
        syntaxes = self._scan.family.syntaxes
        return self._head.has_markup and any(isinstance(syntax.arguments, Tags) for syntax in syntaxes)

    def _read_object(self) -> Wait[bool]:
        """Reads a JSON object, and returns whether it has a name and arguments, in either order."""
        scan, head, tools, syntax = self._scan, self._head, self._tools, self._scan.family.syntax
        head.name, head.depth = "", len(scan.read(1))
        last_member_end = scan.position
        head.is_intended |= head.is_announced and bool((yield from scan.sees('"')))
        while key := (yield from read_member_key(scan)):
            head.is_intended |= head.is_announced
            holds = syntax.keys.get(key) or CALL_KEYS.get(key)
            if key == "tool_calls":
                yield from scan.take("[")
                yield from scan.spaces()
            is_object = yield from scan.sees("{")
            if is_object and not head.name and (syntax.name_is_key or head.has_markup):
                # The key may be the tool's name, as in `{"find": {"path": "."}}`.
                head.name = tools.find(key, or_unknown=syntax.name_is_key and head.is_announced and not holds)
                holds = "arguments" if head.name else holds
            if is_object and holds == "name":
                head.depth += len(scan.read(1))
            elif is_object and holds == "arguments" and head.name:
                head.is_intended = True
                return True
            elif not (holds and (value := (yield from read_json(scan))) and self._add_member(holds, value)):
                return False
            if head.name and head.arguments:
                return True
            last_member_end = scan.position
        # Without arguments, an object is a call only inside markup and with nothing else in it.
        is_closed = scan.since(last_member_end).strip() in ("", ",") and (yield from scan.sees("}"))
        head.arguments = "{}"
        return bool(head.name and is_closed and (head.has_markup or head.is_announced))

    def _add_member(self, holds: str, value: str) -> bool:
        """Takes the JSON value of one of `CALL_KEYS`, and returns whether a call can have it."""
        head = self._head
        if holds == "arguments":
            head.arguments = _as_object(value)
            return bool(head.arguments)
        if holds == "name":
            name = self._tools.find(decode_string(value), or_unknown=head.is_announced)
            head.name = name or head.name
            return bool(name)
        if holds == "id":
            head.id = decode_string(value)
        return True


def _as_object(value: str) -> str | None:
    """Returns arguments as a JSON object. They may come as null, or in a string as OpenAI's API has them."""
    if value in ("null", '""', "[]"):
        return "{}"
    text = json_text(decode_string(value)) if value.startswith('"') else value
    return text if text and text.startswith("{") else None
