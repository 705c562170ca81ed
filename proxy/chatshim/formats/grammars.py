"""Grammars for whole replies: thoughts, then calls or an answer."""

from collections.abc import Sequence

from chatshim.formats.arguments import argument_grammars
from chatshim.formats.notation import spell_name
from chatshim.formats.syntax import SLOT, CallSyntax, Spelling, Thinking, ThoughtSyntax, Wrapper, fill
from chatshim.grammar.form import (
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
from chatshim.grammar.rewrite import factored
from chatshim.request import Tool

MAX_CALLS = 32
"""In one constrained reply. A small model may otherwise repeat a call until the context is full."""

_LINE_BREAKS = repeat("\n", 0, 2)
_SPACE = repeat(one_of(" \n"), 0, 2)
_DIGIT = Chars(((ord("0"), ord("9")),))
_SLOTS = {
    "$id": repeat(Chars((*_DIGIT.ranges, (ord("A"), ord("Z")), (ord("a"), ord("z")))), 9, 10),
    "$index": repeat(_DIGIT, 1, 3),
}


def answer_grammar(
    spelling: Spelling,
    tools: Sequence[Tool],
    *,
    required: bool,
    parallel: bool,
    answer: Node | None,
    extra_keys: bool,
) -> tuple[Node, tuple[str, ...]]:
    family, wrapper = spelling.calls, spelling.wrapper
    if not (family and tools):
        return _wrapped(answer or text_without(), wrapper), ()
    grammars, relaxed = argument_grammars(
        tools, family.syntax.arguments, required=required, extra_keys=extra_keys
    )
    arguments = {name: Rule("arguments", grammar) for name, grammar in grammars.items()}

    def calls(syntax: CallSyntax) -> Node:
        # A model that would go on in prose finds that space, and then only the end, is open to it.
        ending = choice(_SPACE, *family.stops)
        return Rule("calls", sequence(_calls(syntax, arguments, parallel=parallel), ending))

    only_calls = calls(family.syntax)
    leading = sequence(_SPACE, only_calls)
    if required:
        return leading, relaxed
    if answer is not None:
        return choice(leading, _wrapped(answer, wrapper)), relaxed

    text = text_without(*family.triggers, *family.silent)
    if not family.syntax.bare:
        then_calls = only_calls
    else:
        announced = (s for s in family.variants if not s.bare and s.arguments == family.syntax.arguments)
        then_calls = next(map(calls, announced), NOTHING)
        if not wrapper.open:
            text = optional(_SPACE, none_of("{[< \t\r\n"), text)
    opener = wrapper.open if family.syntax.bare else optional(wrapper.open)
    return choice(leading, sequence(opener, text, optional(then_calls))), relaxed


def with_thoughts(syntax: ThoughtSyntax | None, thinking: Thinking, node: Node) -> Node:
    if not syntax or thinking == "closed":
        return node
    answer = Rule("answer", node)
    thoughts = sequence(
        text_without(syntax.closers[-1], *syntax.ended_by), optional(syntax.closers[0], _LINE_BREAKS, answer)
    )
    if thinking == "open":
        return thoughts
    return choice(sequence(_LINE_BREAKS, syntax.opener, thoughts), answer)


def _wrapped(answer: Node, wrapper: Wrapper) -> Node:
    wrapped = sequence(wrapper.open, answer, optional(wrapper.close))
    return choice(wrapped, answer) if wrapper.optional else wrapped


def _calls(syntax: CallSyntax, arguments: dict[str, Rule], *, parallel: bool) -> Node:
    def call_of(name: str) -> Node:
        slots = {**_SLOTS, "$arguments": arguments[name]}
        parts = SLOT.split(syntax.call)
        return sequence(*(slots.get(part) or fill(part, name=spell_name(name, syntax)) for part in parts))

    call = Rule("call", factored(map(call_of, arguments)))
    more = (
        repeat(sequence(syntax.between, call), 0, MAX_CALLS - 1)
        if parallel and syntax.between is not None
        else ""
    )
    return sequence(syntax.before, call, more, syntax.after)
