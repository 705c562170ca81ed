"""What probing learns about a template, and what fitting needs to know about it."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from chatshim.request import Message, Tool, ToolCall

Repair = Literal["merge", "user", "assistant"]
"""How to repair two turns that may not be neighbours: merge them, or insert an empty turn of that role."""

REASONING_PART = "content"
"""The reasoning field of a template that reads reasoning from a `thinking` part of the content."""


class TextSlot(Struct, frozen=True):
    """The place before a call into which text can be inserted after rendering."""

    call_opener: str
    """What the template writes at the start of a call. The text goes before this."""
    prefix: str = ""
    suffix: str = ""


class TemplateCapabilities(Struct, frozen=True):
    """Which chats a template renders without loss. The defaults describe one that accepts anything."""

    system: Literal["kept", "kept-before-user", "dropped"] = "kept"
    """What becomes of a leading system turn. It is `kept-before-user` if the chat must end in a user turn."""
    late_system: bool = True
    """Whether a system turn may follow other turns."""
    needs_user: bool = False
    closes_final: bool = True
    """False where a final assistant turn is left open even when a new turn is asked for."""
    repairs: dict[tuple[str, str], Repair] = {}
    """Keyed by the kinds of two turns: a role, `call` for an assistant turn with calls, or `start`."""
    named_roles: frozenset[str] = frozenset()
    """The roles whose `name` the template shows."""
    fillers: dict[str, str] = {}
    """By role, what stands in for empty content where that is refused."""
    roles_needing_parts: frozenset[str] = frozenset()
    """The roles whose content must be a list of parts."""
    reasoning_field: str | None = None
    call_reasoning_field: str | None = None
    required_reasoning_field: str | None = None
    """A field that every assistant turn must have, if only an empty one."""
    drops_empty_reasoning: bool = False
    """Whether a call loses the empty block that turns thinking off, unless its reasoning is blank."""
    answer_lead: str = ""
    """Whitespace that it writes between the generation prompt and an answer, even one that starts with it."""

    lists_tools: bool = True
    needs_tool_list: bool = False
    """Whether it fails on `tools=None`."""
    required_variables: tuple[str, ...] = ()
    """The variables that it expects its caller to set, and fails without."""

    renders_calls: bool = True
    arguments: Literal["object", "text"] = "object"
    call_content: str | None = ""
    """The `content` of a turn that has calls but no text."""
    call_text: Literal["content", "reasoning", "own-turn"] = "content"
    """How the text beside a call must be given to the template for it to be shown."""
    text_slot: TextSlot | None = None
    """Takes the place of `call_text` where chatshim itself renders the prompt."""
    parallel_calls: Literal["together", "apart", "interleaved"] = "together"
    ids: Literal["any", "unique", "nine", "named"] = "any"
    """The call ids that it accepts: `nine` is nine letters or digits, and `named` is `functions.NAME:0`."""
    results: Literal["anywhere", "paired", "dropped"] = "anywhere"
    """Where it accepts tool results. A `paired` one must directly follow its call."""
    names_results: bool = False
    shows_ids: bool = True
    """False where only its position tells which call a result answers."""


class ToolNotation(Protocol):
    """Writes tools as ordinary text, for a template that cannot render them. It must be hashable."""

    def describe(self, tools: Sequence[Tool]) -> str:
        """Returns instructions for the system turn."""

    def write_calls(self, calls: Sequence[ToolCall]) -> str:
        """Returns text for an assistant turn."""

    def write_result(self, message: Message) -> str:
        """Returns text for a user turn. `message.name` is the tool's name where that is known."""
