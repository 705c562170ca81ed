"""Builds grammars for whole replies: reasoning, then calls or an answer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from chatshim.grammar.ir.nodes import (
    EMPTY,
    NOTHING,
    Chars,
    Node,
    Rule,
    choice,
    none_of,
    one_of,
    optional,
    repeat,
    sequence,
    text_without,
)
from chatshim.grammar.ir.rewrite import factored
from chatshim.parsers.call_writer import write_name
from chatshim.parsers.families import HARMONY_ANSWER, HARMONY_CALLS, HARMONY_REASONING
from chatshim.parsers.grammars.arguments import argument_grammars
from chatshim.parsers.syntax import (
    SLOT,
    CallSyntax,
    Code,
    OutputSyntax,
    ReasoningState,
    ReasoningSyntax,
    Tags,
    ToolFamily,
    Wrapper,
    fill,
)
from chatshim.request import Tool

MAX_CALLS = 32
"""The most calls in a constrained reply. A small model may otherwise repeat one until the context is full."""

_LINE_BREAKS = repeat("\n", 0, 2)
_SPACE = repeat(one_of(" \n"), 0, 2)
_DIGIT = Chars(((ord("0"), ord("9")),))
_SLOTS = {
    "$id": repeat(Chars((*_DIGIT.ranges, (ord("A"), ord("Z")), (ord("a"), ord("z")))), 9, 10),
    "$index": repeat(_DIGIT, 1, 3),
}
_HARMONY_HEADERS = (
    *HARMONY_CALLS.syntaxes,
    CallSyntax("<|channel|>commentary to=functions.$name json<|message|>$arguments", between=None),
    CallSyntax("<|channel|>analysis to=functions.$name <|constrain|>json<|message|>$arguments", between=None),
)


def answer_grammar(
    output_syntax: OutputSyntax,
    tools: Sequence[Tool],
    *,
    required: bool,
    parallel: bool,
    answer: Node | None,
    extra_keys: bool,
) -> tuple[Node, tuple[str, ...]]:
    family, wrapper = output_syntax.calls, output_syntax.wrapper
    if not (family and tools):
        return _wrapped(answer or text_without(), wrapper), ()

    @cache
    def arguments(notation: Tags | Code | None) -> tuple[dict[str, Rule], tuple[str, ...]]:
        grammars, relaxed = argument_grammars(tools, notation, required=required, extra_keys=extra_keys)
        return {name: Rule("arguments", grammar) for name, grammar in grammars.items()}, relaxed

    def calls(syntax: CallSyntax) -> Node:
        # A model that would go on in prose is allowed some whitespace, and then only the end.
        ending = choice(_SPACE, *family.stops)
        rules, _ = arguments(syntax.arguments)
        return Rule("calls", sequence(_calls(syntax, rules, parallel=parallel), ending))

    _, relaxed = arguments(family.syntax.arguments)
    if not required and answer is None:
        return _text_then_calls(family, wrapper, [tool.name for tool in tools], calls), relaxed
    leading = sequence(_SPACE, calls(family.syntax))
    return leading if required or answer is None else choice(leading, _wrapped(answer, wrapper)), relaxed


def _text_then_calls(
    family: ToolFamily, wrapper: Wrapper, names: list[str], calls: Callable[[CallSyntax], Node]
) -> Node:
    """Returns a grammar that allows any text until a call starts, and only valid calls from there on."""
    if family is HARMONY_CALLS:
        return _harmony_messages(choice(*map(calls, _HARMONY_HEADERS)))
    text = text_without(*family.triggers, *family.ignored)
    syntaxes = [syntax for syntax in family.syntaxes if syntax.arguments == family.syntax.arguments]
    announced = optional(choice(*(calls(one) for syntax in syntaxes for one in _from_each_trigger(syntax))))
    if not family.syntax.bare:
        return sequence(optional(wrapper.open), text, announced)
    bare = [syntax for syntax in family.syntaxes if syntax.bare]
    if not wrapper.open:
        starts = [start for syntax in bare for start in _call_starts(syntax, names)]
        text = sequence(_SPACE, _not_starting(starts, text))
    leading = sequence(optional(choice(*family.ignored)), _SPACE, choice(*map(calls, bare)))
    return choice(leading, sequence(wrapper.open, text, announced))


def _from_each_trigger(syntax: CallSyntax) -> Iterator[CallSyntax]:
    """Yields the syntax from each marker on that can start a call, since models leave out outer tags."""
    for trigger in syntax.triggers:
        if trigger in syntax.before:
            yield replace(syntax, before=syntax.before[syntax.before.index(trigger) :])
        elif syntax.call.startswith(trigger):
            yield replace(syntax, before="")
        elif syntax.between is not None:
            outer, _, inner = syntax.call.partition(trigger)
            yield replace(syntax, before="", call=trigger + inner, between=syntax.between + outer)


def _call_starts(syntax: CallSyntax, names: Iterable[str]) -> list[str]:
    """Returns the prefixes that make a reply a call, in a syntax where no marker announces one."""
    lead, _, rest = (syntax.before + syntax.call).partition("$name")
    if syntax.in_json:
        return [lead]
    bracket = syntax.arguments.brackets[0] if isinstance(syntax.arguments, Code) else "{"
    return [lead + name + rest.partition("$arguments")[0] + bracket for name in names]


def _not_starting(starts: list[str], text: Node) -> Node:
    """Returns a grammar for `text` that begins neither with whitespace nor with one of `starts`."""
    following: dict[str, set[str]] = defaultdict(set, {"": set(" \n")})
    for start in starts:
        for length, letter in enumerate(start):
            following[start[:length]].add(letter)
    rests: dict[str, Node] = {}
    for seen in sorted(following, key=len, reverse=True):
        onward = (sequence(letter, rests.get(seen + letter, NOTHING)) for letter in sorted(following[seen]))
        rests[seen] = Rule("start", choice(sequence(none_of(following[seen]), text), *onward, EMPTY))
    return rests[""]


def _harmony_messages(call: Node) -> Node:
    """Returns a grammar for messages of reasoning or commentary, then a call or the final answer."""
    text = text_without("<|channel|>", "<|end|>", "<|start|>")
    aside = sequence("<|channel|>", choice("analysis", "commentary"), "<|message|>", text)
    final = sequence(optional(HARMONY_ANSWER.open), text, optional(choice("<|end|>", call)))
    return sequence(repeat(sequence(aside, HARMONY_REASONING.close)), choice(call, final, aside))


def with_reasoning(syntax: ReasoningSyntax | None, state: ReasoningState, node: Node) -> Node:
    if not syntax or state == "closed":
        return node
    answer = Rule("answer", node)
    closer = sequence(syntax.closers[0], _LINE_BREAKS)
    text = text_without(syntax.closers[-1], *syntax.ended_by)
    reasoning = sequence(text, optional(optional(closer) if syntax.ended_by else closer, answer))
    if state == "open":
        return reasoning
    return choice(sequence(_LINE_BREAKS, syntax.opener, reasoning), answer)


def _wrapped(answer: Node, wrapper: Wrapper) -> Node:
    wrapped = sequence(wrapper.open, answer, optional(wrapper.close))
    return choice(wrapped, answer) if wrapper.optional else wrapped


def _calls(syntax: CallSyntax, arguments: dict[str, Rule], *, parallel: bool) -> Node:
    def call_of(name: str) -> Node:
        slots = {**_SLOTS, "$arguments": arguments[name]}
        parts = SLOT.split(syntax.call)
        return sequence(*(slots.get(part) or fill(part, name=write_name(name, syntax)) for part in parts))

    call = Rule("call", factored(map(call_of, arguments)))
    more: Node = EMPTY
    if parallel and syntax.between is not None:
        another = sequence(syntax.between, call)
        more = Rule("more-calls", repeat(another, 0, MAX_CALLS - 1), repeat(another), is_compact=True)
    return sequence(syntax.before, call, more, syntax.after)
