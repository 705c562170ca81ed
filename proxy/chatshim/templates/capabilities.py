"""What a template can take, as probing found it. The defaults describe one that takes anything."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from chatshim.request import Message, Tool, ToolCall

Repair = Literal["merge", "user", "assistant"]
"""How two turns that may not be neighbours are mended: joined, or parted by an empty turn of that role."""

REASONING_PART = "content"
"""As a reasoning field: the template reads reasoning from a `thinking` part of the content."""


class TextSlot(Struct, frozen=True):
    """The place before a call into which text can be inserted after rendering."""

    call_opener: str
    """What the template writes at the start of a call. The text goes before this."""
    prefix: str = ""
    suffix: str = ""


class TemplateCapabilities(Struct, frozen=True):
    system: Literal["kept", "kept-before-user", "dropped"] = "kept"
    """The fate of a leading system turn. `kept-before-user`: only while the chat ends in a user turn."""
    late_system: bool = True
    needs_user: bool = False
    closes_final: bool = True
    """False where a final assistant turn is left open even when a new turn is asked for."""
    repairs: dict[tuple[str, str], Repair] = {}
    """By the kinds of the two turns: a role, `call` for an assistant turn with calls, or `start`."""
    named_roles: frozenset[str] = frozenset()
    fillers: dict[str, str] = {}
    """By role, what stands in for empty content where that is refused."""
    listed_roles: frozenset[str] = frozenset()
    """Roles whose content must be a list of parts."""
    reasoning_field: str | None = None
    call_reasoning_field: str | None = None
    required_reasoning_field: str | None = None
    """A field that every assistant turn must have, if only an empty one."""

    lists_tools: bool = True
    needs_tool_list: bool = False
    """It fails on `tools=None`."""
    supplied: tuple[str, ...] = ()
    """Conventional variables that it fails without."""

    renders_calls: bool = True
    arguments: Literal["object", "text"] = "object"
    call_content: str | None = ""
    call_text: Literal["content", "reasoning", "own-turn"] = "content"
    """How the text beside a call must be given to the template for it to be shown."""
    text_slot: TextSlot | None = None
    """Takes the place of `call_text` where chatshim itself renders the prompt."""
    several_calls: Literal["together", "apart", "interleaved"] = "together"
    ids: Literal["any", "unique", "nine", "named"] = "any"
    results: Literal["anywhere", "paired", "dropped"] = "anywhere"
    names_results: bool = False
    shows_ids: bool = True
    """False where only its position tells which call a result answers."""


class ToolNotation(Protocol):
    """How tools are written as ordinary text, where a template has no form of its own."""

    def describe(self, tools: Sequence[Tool]) -> str:
        """Instructions for the system turn."""

    def write_calls(self, calls: Sequence[ToolCall]) -> str:
        """Text for an assistant turn."""

    def write_result(self, message: Message) -> str:
        """Text for a user turn. `message.name` is the tool's name where that is known."""
