"""Describes the syntax of a reply as data, from which the parser, the writer and the grammars all work."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from chatshim.markers import MARKER

ReasoningState = Literal["open", "possible", "closed"]
"""Whether a prompt ends inside the reasoning, where the model may begin some, or where it may not."""

SLOT = re.compile(r"(\$(?:name|id|index|arguments|key|value|is_string))")
_WORD = re.compile(rf"""{MARKER.pattern}|```\w*|["\]}},;]|<?[^\s<"\]}},;]+|<""")


def words(pattern: str) -> tuple[str, ...]:
    """Splits a pattern into slots, markers and punctuation, between which models vary the whitespace."""
    return tuple(word for part in SLOT.split(pattern) for word in _WORD.findall(part))


def fill(pattern: str, **values: str) -> str:
    return SLOT.sub(lambda slot: values.get(slot[0][1:], slot[0]), pattern)


@dataclass(frozen=True)
class Tags:
    """A notation of arguments as raw values between tags, where only the schema tells `"7"` from `7`."""

    pattern: str
    """One argument: `$key`, then `$value`, and between them perhaps `$is_string` (true or false)."""

    @cached_property
    def parts(self) -> list[str]:
        """The markup before the key, between the key and the value, and after the value."""
        return re.split(r"\$key|\$value", self.pattern)

    @cached_property
    def closer(self) -> str:
        return words(self.parts[2])[0]

    @cached_property
    def padding(self) -> str:
        """What stands on both sides of a value without being part of it."""
        return "\n" if "\n$value\n" in self.pattern else ""


@dataclass(frozen=True)
class Code:
    """A notation of arguments as in a programming language, with unquoted keys."""

    brackets: str = "()"
    assign: str = "="
    comma: str = ", "
    quote: str = ""
    """A marker that encloses unescaped strings. Without one, values are Python's or JSON's literals."""


@dataclass(frozen=True)
class CallSyntax:
    """The syntax of consecutive calls: `before`, each `call` with `between` them, and `after`."""

    call: str
    """One call: `$name`, then `$arguments`, and perhaps an `$id` or the call's `$index`."""
    before: str = ""
    between: str | None = ""
    """None where a turn holds one call."""
    after: str = ""
    arguments: Tags | Code | None = None
    """None for a JSON object."""
    bare: bool = False
    """No marker announces the calls, so they count only where the answer starts."""

    @cached_property
    def in_json(self) -> bool:
        """Whether the name and the arguments are members of one JSON object."""
        return "{" in self.call.partition("$name")[0]

    @cached_property
    def keys(self) -> dict[str, str]:
        """That object's keys, each with the slot that it holds."""
        return dict(re.findall(r'"(\w+)": ?"?\$(name|arguments)', self.call))

    @cached_property
    def name_is_key(self) -> bool:
        return self.middle == ('"', ":")

    @cached_property
    def lead(self) -> tuple[str, ...]:
        """The words of a call before its name, or before the object that holds it."""
        return words(self.call.partition("{" if self.in_json else "$name")[0])

    @cached_property
    def middle(self) -> tuple[str, ...]:
        """The words between a call's name and its arguments."""
        return words(self.call.partition("$name")[2].partition("$arguments")[0])

    @cached_property
    def opening(self) -> tuple[str, ...]:
        return words(self.before) + self.lead

    @cached_property
    def closing_markers(self) -> tuple[str, ...]:
        """The markers that follow the last call's arguments."""
        return tuple(filter(MARKER.fullmatch, words(self.call.partition("$arguments")[2] + self.after)))

    @cached_property
    def triggers(self) -> tuple[str, ...]:
        """The words that start a call in running text. Models leave out outer tags, so inner ones count."""
        if self.bare:
            return ()
        if self.in_json or not isinstance(self.arguments, Tags):
            inner = [word for word in self.lead[:1] if MARKER.fullmatch(word)]
        else:
            inner = [word for word in self.lead if word.startswith("<")]
        return tuple(dict.fromkeys([self.opening[0], *inner]))


@dataclass(frozen=True)
class ToolFamily:
    """How one family of models writes tool calls."""

    syntax: CallSyntax
    """The syntax that the model was trained on, and that grammars enforce."""
    variants: tuple[CallSyntax, ...] = ()
    """Other syntaxes that such models write."""
    ignored: tuple[str, ...] = ()
    """Markers that are dropped from the reply. A bare call may follow one."""
    stops: tuple[str, ...] = ()
    """The markers that end a turn with calls."""
    cue: str = ""
    """A marker that identifies the family in a template that lists tools but never writes a call."""

    @cached_property
    def syntaxes(self) -> tuple[CallSyntax, ...]:
        return (self.syntax, *self.variants)

    @cached_property
    def triggers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(trigger for syntax in self.syntaxes for trigger in syntax.triggers))


@dataclass(frozen=True)
class ReasoningSyntax:
    """The markers around a model's reasoning. `open` and `close` include the whitespace that it writes."""

    open: str
    close: str
    ignored: tuple[str, ...] = ()
    """Markers that are dropped from the answer."""
    ended_by: tuple[str, ...] = ()
    """Markers of the answer that end the reasoning without `close`."""
    turn_opener: str = ""
    """A marker in `close` that starts any role's turn. Servers may hide it, so it is read as optional."""
    stops: tuple[str, ...] = ()

    @cached_property
    def opener(self) -> str:
        return self.open.strip()

    @cached_property
    def closers(self) -> tuple[str, ...]:
        """The ways in which `close` may arrive. The last is a prefix of the others."""
        close = self.close.strip()
        if not self.turn_opener:
            return (close,)
        return (close, close.replace(self.turn_opener, ""), close.partition(self.turn_opener)[0])


@dataclass(frozen=True)
class Wrapper:
    """What a model writes around a plain answer."""

    open: str = ""
    close: str = ""
    optional: bool = False


@dataclass(frozen=True)
class OutputSyntax:
    """How one model writes a whole reply."""

    calls: ToolFamily | None = None
    reasoning: ReasoningSyntax | None = None
    wrapper: Wrapper = Wrapper()

    @cached_property
    def ignored(self) -> tuple[str, ...]:
        return tuple(marker for part in (self.calls, self.reasoning) if part for marker in part.ignored)
