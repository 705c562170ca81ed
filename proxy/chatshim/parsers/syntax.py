"""How a reply is spelled, as data. The reader, the writer and the grammars all work from these."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from chatshim.markers import MARKER

ReasoningState = Literal["open", "possible", "closed"]

SLOT = re.compile(r"(\$(?:name|id|index|arguments|key|value|is_string))")
_WORD = re.compile(rf"""{MARKER.pattern}|```\w*|["\]}},;]|<?[^\s<"\]}},;]+|<""")


def words(pattern: str) -> tuple[str, ...]:
    """A pattern's slots, markers and punctuation. Models are free with the space between these."""
    return tuple(word for part in SLOT.split(pattern) for word in _WORD.findall(part))


def fill(pattern: str, **values: str) -> str:
    return SLOT.sub(lambda slot: values.get(slot[0][1:], slot[0]), pattern)


@dataclass(frozen=True)
class Tags:
    """Arguments as raw values between tags, where only the tool's schema tells `"7"` from `7`."""

    pattern: str
    """One argument: `$key`, then `$value`, and between them perhaps `$is_string` (true or false)."""

    @cached_property
    def before_key(self) -> tuple[str, ...]:
        return words(self.pattern.partition("$key")[0])

    @cached_property
    def after_key(self) -> tuple[str, ...]:
        return words(self.pattern.partition("$key")[2].partition("$value")[0])

    @cached_property
    def closer(self) -> str:
        return words(self.pattern.partition("$value")[2])[0]

    @cached_property
    def padding(self) -> str:
        """What stands on both sides of a value without being part of it."""
        return "\n" if "\n$value\n" in self.pattern else ""


@dataclass(frozen=True)
class Code:
    """Arguments as in a programming language, under bare keys."""

    brackets: str = "()"
    assign: str = "="
    comma: str = ", "
    quote: str = ""
    """A marker that encloses unescaped strings. Without one, values are Python's or JSON's literals."""


@dataclass(frozen=True)
class CallSyntax:
    """A run of calls: `before`, each `call` with `between` them, and `after`."""

    call: str
    """`$name`, then `$arguments`, and perhaps an `$id` or the call's `$index`."""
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
        """The name and the arguments are members of one JSON object."""
        return "{" in self.call.partition("$name")[0]

    @cached_property
    def keys(self) -> dict[str, str]:
        """That object's keys, each with the slot that it holds."""
        return dict(re.findall(r'"(\w+)": ?"?\$(name|arguments)', self.call))

    @cached_property
    def name_is_key(self) -> bool:
        return words(self.call.partition("$name")[2].partition("$arguments")[0]) == ('"', ":")

    @cached_property
    def lead(self) -> tuple[str, ...]:
        """The words of a call before its name, or before the object that holds it."""
        return words(self.call.partition("{" if self.in_json else "$name")[0])

    @cached_property
    def middle(self) -> tuple[str, ...]:
        return words(self.call.partition("$name")[2].partition("$arguments")[0])

    @cached_property
    def opening(self) -> tuple[str, ...]:
        return words(self.before) + self.lead

    @cached_property
    def closing(self) -> tuple[str, ...]:
        tail = self.call.partition("$arguments")[2]
        return words(tail[tail.rfind("}") :] if self.in_json else tail) + words(self.after)

    @cached_property
    def closing_markers(self) -> tuple[str, ...]:
        return tuple(filter(MARKER.fullmatch, self.closing))

    @cached_property
    def triggers(self) -> tuple[str, ...]:
        """Where a call may start in running text. Models leave out outer tags, so inner ones count."""
        if self.bare:
            return ()
        first = self.opening[0]
        if self.in_json or not isinstance(self.arguments, Tags):
            inner = [word for word in self.lead[:1] if MARKER.fullmatch(word)]
        else:
            inner = [word for word in self.lead if word.startswith("<")]
        return tuple(dict.fromkeys([first, *inner]))


@dataclass(frozen=True)
class ToolFamily:
    syntax: CallSyntax
    """As the model is taught to write, and as grammars make it write."""
    variants: tuple[CallSyntax, ...] = ()
    """What else is read."""
    silent: tuple[str, ...] = ()
    """Markers that say nothing. A bare call may follow one."""
    stops: tuple[str, ...] = ()
    """What ends a turn that holds calls."""
    cue: str = ""
    """Gives the family away in a template that lists tools but never spells a call."""

    @cached_property
    def syntaxes(self) -> tuple[CallSyntax, ...]:
        return (self.syntax, *self.variants)

    @cached_property
    def triggers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(trigger for syntax in self.syntaxes for trigger in syntax.triggers))


@dataclass(frozen=True)
class ReasoningSyntax:
    open: str
    close: str
    """Both with the space that the model writes round them."""
    silent: tuple[str, ...] = ()
    """Markers that say nothing in the answer."""
    ended_by: tuple[str, ...] = ()
    """Markers of the answer that end the thoughts unclosed."""
    turn_opener: str = ""
    """A marker in `close` that starts any role's turn. Servers may hide it, so it is read as optional."""
    stops: tuple[str, ...] = ()

    @cached_property
    def opener(self) -> str:
        return self.open.strip()

    @cached_property
    def closers(self) -> tuple[str, ...]:
        """The spellings of `close`. The last is the shortest, and starts the others."""
        close = self.close.strip()
        if not self.turn_opener:
            return (close,)
        return (close, close.replace(self.turn_opener, ""), close.partition(self.turn_opener)[0])


@dataclass(frozen=True)
class Wrapper:
    """What a model writes round a plain answer."""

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
    def silent(self) -> tuple[str, ...]:
        return tuple(marker for part in (self.calls, self.reasoning) if part for marker in part.silent)
