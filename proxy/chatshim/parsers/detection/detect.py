"""Chooses a template's formats by rendering sample turns and reading them back."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from chatshim.errors import ApiError
from chatshim.events import CallArguments, CallStart, Text
from chatshim.markers import MARKER
from chatshim.parsers.call_writer import CallWriter
from chatshim.parsers.detection import derive
from chatshim.parsers.detection.reasoning_switches import find_switches
from chatshim.parsers.families import REASONING_FAMILIES, TOOL_FAMILIES, WRAPPERS
from chatshim.parsers.reply_format import ReplyFormat, parser_for
from chatshim.parsers.syntax import OutputSyntax, ReasoningSyntax, ToolFamily, Wrapper
from chatshim.request import Message, Tool, ToolCall
from chatshim.samples import CALL_AND_RESULT, CALLS, NESTED_CALL, REASONING, RESULT, TOOLS
from chatshim.templates import ChatFormat

TOOL_FORMATS = tuple(TOOL_FAMILIES)
REASONING_FORMATS = (*REASONING_FAMILIES, "none")
DERIVED = "derived"

_QUESTION, _ANSWER = "samplequestion", "sampleanswer"


def detect_format(
    chat: ChatFormat, *, tool_format: str = "auto", reasoning_format: str = "auto"
) -> ReplyFormat:
    """Returns how a template's model replies. A format that is named overrides the detected one."""
    samples = _Samples(chat)
    reasoning_name, reasoning = _choose_reasoning(samples, reasoning_format)
    tool_name, calls = _choose_calls(samples, reasoning or _choose_reasoning(samples, "auto")[1], tool_format)
    return ReplyFormat(
        tool_name,
        reasoning_name,
        OutputSyntax(calls, reasoning, _find_wrapper(samples)),
        chat.end_of_turn,
        _turn_starts(samples, reasoning),
        find_switches(samples.source, chat.variables_read, samples.prompt),
    )


class _Samples:
    """Renders sample turns after a user's question. The text is empty where the template refuses them."""

    def __init__(self, chat: ChatFormat) -> None:
        self.chat = chat
        self.source = "\n".join((chat.template.source, *chat.template.variants.values()))
        self.answer = self.after(Message("assistant", _ANSWER))

    def prompt(self, variables: Mapping[str, Any]) -> str:
        return self._render([], [], True, variables)

    def after(self, *turns: Message, generate: bool = False) -> str:
        return self._render(turns, TOOLS, generate, {}).rpartition(_QUESTION)[2]

    def own_part(self, turn: Message) -> str:
        """Returns a rendered turn without the prefix and suffix that it shares with a plain answer."""
        text = self.after(turn)
        text = text.removeprefix(derive.shared_start(text, self.answer))
        return text.removesuffix(derive.shared_end(text, self.answer))

    def calls(self, *calls: ToolCall) -> str:
        return self.own_part(Message("assistant", tool_calls=calls))

    def _render(
        self, turns: Sequence[Message], tools: list[Tool], generate: bool, variables: Mapping[str, Any]
    ) -> str:
        notation = CallWriter(TOOL_FAMILIES["generic"].syntax)
        try:
            fitted = self.chat.fit([Message("user", _QUESTION), *turns], tools, notation)
            return self.chat.render(fitted, variables=variables, add_generation_prompt=generate)
        except ApiError:
            return ""


def _choose_reasoning(samples: _Samples, wanted: str) -> tuple[str | None, ReasoningSyntax | None]:
    if wanted != "auto":
        return (None, None) if wanted == "none" else (wanted, REASONING_FAMILIES[wanted])
    before, _, after = samples.own_part(Message("assistant", _ANSWER, reasoning=REASONING)).partition(
        REASONING
    )
    derived = derive.reasoning_syntax(before, after)
    # Many templates never write reasoning, but they all name the closer, if only to cut history at it.
    for name, syntax in REASONING_FAMILIES.items():
        named = all(marker in samples.source for marker in MARKER.findall(syntax.close) or syntax.closers)
        if derived.closers == syntax.closers if derived else named:
            return name, replace(syntax, open=derived.open, close=derived.close) if derived else syntax
    return (DERIVED, derived) if derived else (None, None)


def _choose_calls(
    samples: _Samples, reasoning: ReasoningSyntax | None, wanted: str
) -> tuple[str | None, ToolFamily | None]:
    chat = samples.chat
    found = _written_family(samples, reasoning) if chat.renders_calls else _mentioned_family(samples.source)
    if wanted != "auto":
        return found if found and found[0] == wanted else (wanted, TOOL_FAMILIES[wanted])
    if found:
        return found
    return (None, None) if chat.renders_calls or chat.lists_tools else ("generic", TOOL_FAMILIES["generic"])


def _written_family(samples: _Samples, reasoning: ReasoningSyntax | None) -> tuple[str, ToolFamily] | None:
    """Returns the first family that reads the template's own calls back, with nothing left over."""
    written = [(call, samples.calls(call)) for call in (CALLS[0], NESTED_CALL)]
    wrapper = _find_wrapper(samples)
    for name, family in _candidates(samples, reasoning):
        output_syntax = OutputSyntax(family, reasoning, wrapper)
        ends = (*family.stops, *samples.chat.end_of_turn)
        if all(_reads_back(output_syntax, _before_any(text, ends), call) for call, text in written):
            return name, family
    return None


def _candidates(samples: _Samples, reasoning: ReasoningSyntax | None) -> Iterator[tuple[str, ToolFamily]]:
    """Yields the known families that write a call as the template does, and then a derived one."""
    one = "".join(samples.calls(CALLS[0]).split())
    both = samples.calls(*CALLS).lstrip()
    for marker in (reasoning.opener, *reasoning.closers) if reasoning else ():
        both = both.removeprefix(marker).lstrip()
    both = _before_any(both, samples.chat.end_of_turn)
    for name, family in TOOL_FAMILIES.items():
        derived = derive.call_syntax(_before_any(both, family.stops))
        if derived and derived.between is not None and derive.same_words(derived, family.syntax):
            yield name, replace(family, syntax=derived)
    for rank in range(max(len(family.syntaxes) for family in TOOL_FAMILIES.values())):
        for name, family in TOOL_FAMILIES.items():
            for syntax in family.syntaxes[rank : rank + 1]:
                expected = "".join(CallWriter(syntax).write_calls(CALLS[:1]).split())
                before, found, _ = one.partition(expected)
                # The parser forgives any wrapper, so reading back would not show one that the family lacks.
                known = "".join((*family.ignored, reasoning.open + reasoning.close if reasoning else ""))
                if found and "```" not in before and all(tag in known for tag in MARKER.findall(before)):
                    yield name, family
    if derived := derive.call_syntax(both):
        yield DERIVED, ToolFamily(derived)


def _mentioned_family(source: str) -> tuple[str, ToolFamily] | None:
    """Returns the family with the most markers, of those whose markers all occur in a template's source."""
    best, most = None, 0
    for name, family in TOOL_FAMILIES.items():
        markers = set(MARKER.findall(CallWriter(family.syntax).write_calls(CALLS)))
        named = all(marker in source for marker in markers) or (family.cue and family.cue in source)
        if named and len(markers) > most:
            best, most = (name, family), len(markers)
    return best


def _reads_back(output_syntax: OutputSyntax, text: str, call: ToolCall) -> bool:
    parser = parser_for(output_syntax)(output_syntax, "possible", TOOLS)
    events = parser.feed(text) + parser.close()
    if any(isinstance(event, Text) and event.text.strip() for event in events):
        return False
    try:
        read = json.loads("".join(event.text for event in events if isinstance(event, CallArguments)))
    except ValueError:
        return False
    names = [event.name for event in events if isinstance(event, CallStart)]
    return names == [call.name] and bool(read == json.loads(call.arguments))


def _find_wrapper(samples: _Samples) -> Wrapper:
    for wrapper in WRAPPERS:
        mentioned = wrapper.optional and wrapper.open + wrapper.close in samples.source
        if mentioned or wrapper.open + _ANSWER in samples.answer:
            return wrapper
    return Wrapper()


def _turn_starts(samples: _Samples, reasoning: ReasoningSyntax | None) -> tuple[str, ...]:
    if not reasoning:
        return ()
    endings = samples.prompt({}).rpartition(_QUESTION)[2], samples.after(*CALL_AND_RESULT, generate=True)
    starts = []
    for ending in endings:
        ending = ending.rpartition(RESULT)[2].partition(reasoning.opener)[0].rstrip()
        ending = ending if reasoning.turn_opener else ending.removesuffix(reasoning.closers[0])
        last_marker = max((marker.start() for marker in MARKER.finditer(ending)), default=0)
        starts.append(ending[last_marker:].strip())
    return tuple(dict.fromkeys(filter(None, starts)))


def _before_any(text: str, ends: Sequence[str]) -> str:
    for end in ends:
        text = text.partition(end)[0]
    return text
