"""Matches the names that a model writes to the request's tools."""

import re
from collections.abc import Sequence
from functools import cached_property

from chatshim.grammar import MemberTypes, member_types
from chatshim.request import Tool

NAME_PREFIXES = ("functions.", "call:")
"""What some families write directly before a tool's name."""
CALL_NUMBER = re.compile(r":[0-9]+$")
_WELL_FORMED = re.compile(r"(?:functions\.|call:)?([^\W\d][\w.:/-]*?)(?::[0-9]+)?")
_NAMESPACE_END = re.compile(r"[.:/]|__")


class ToolIndex:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._schemas = {tool.name: tool.parameters for tool in tools}
        self._types: dict[str, MemberTypes] = {}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The tools' names, longest first, since one may be a prefix of another."""
        return tuple(sorted(self._schemas, key=len, reverse=True))

    def find(self, written: str, *, or_unknown: bool = False) -> str:
        """Returns the tool that a name means, ignoring a namespace before it and a number after it, or "".

        With `or_unknown`, any well-formed name counts, even if the request has no such tool.
        """
        for name in (written, CALL_NUMBER.sub("", written)):
            for start in (0, *(end.end() for end in _NAMESPACE_END.finditer(name[:256]))):
                if name[start:] in self._schemas:
                    return name[start:]
        return found[1] if or_unknown and (found := _WELL_FORMED.fullmatch(written)) else ""

    def types(self, name: str) -> MemberTypes:
        """Returns the keys and types of a tool's arguments."""
        if name not in self._types:
            self._types[name] = member_types(self._schemas.get(name, {}))
        return self._types[name]
