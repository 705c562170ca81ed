"""Writes tools, calls and results into a prompt, for templates that cannot."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from chatshim.parsers.calls.values import escape
from chatshim.parsers.syntax import CallSyntax, Code, Tags, fill
from chatshim.request import Message, Tool, ToolCall

# Small changes to these words move a model's accuracy, which `python -m bench.accuracy` measures.
_INSTRUCTIONS = """\
You can call the functions below as tools. They may have nothing to do with the question: \
if none of them does what is asked, say that the provided tools cannot do it, and answer in plain text.

<tools>{tools}</tools>

To call functions, reply in exactly this form, with one entry for each call:
{example}
When you have their results, answer in plain text."""
# Without the last line, a model that was not trained on results tends to call again or to copy the tags.
_RESULT = """\
<tool_response>
{content}
</tool_response>
That is the result of your call. Use it to answer in your own words, or to take the next step."""
_EXAMPLE = ToolCall("a1b2c3d4e", "tool_name", '{"argument_name": "value"}')
SIMPLE_KEY = re.compile(r"[\w$@.-]+")


@dataclass(frozen=True)
class CallWriter:
    syntax: CallSyntax

    def describe(self, tools: Sequence[Tool]) -> str:
        """Returns instructions that list the tools in OpenAI's shape, which models know best."""
        functions = ({k: v for k, v in tool.function.items() if k != "strict"} for tool in tools)
        listing = _json([{"type": "function", "function": function} for function in functions])
        syntax = self.syntax
        if syntax.between is not None:
            syntax = replace(syntax, after=f"{syntax.between}...{syntax.after}")
        example = CallWriter(syntax).write_calls([_EXAMPLE])
        return _INSTRUCTIONS.format(tools=listing.replace("</tools>", r"<\/tools>"), example=example)

    def write_calls(self, calls: Sequence[ToolCall]) -> str:
        syntax = self.syntax
        written = (
            fill(
                syntax.call,
                name=write_name(call.name, syntax),
                id=call.id,
                index=str(index),
                arguments=self._arguments(call.arguments.strip() or "{}"),
            )
            for index, call in enumerate(calls)
        )
        return syntax.before + (syntax.between or "").join(written) + syntax.after

    def write_result(self, message: Message) -> str:
        return _RESULT.format(content=message.content.replace("</tool_response>", r"<\/tool_response>"))

    def _arguments(self, text: str) -> str:
        notation = self.syntax.arguments
        if notation is None:
            return text
        try:
            value = json.loads(text)
            return _write_arguments(value if isinstance(value, dict) else {"arguments": value}, notation)
        except (ValueError, RecursionError):
            return _write_arguments({"arguments": text}, notation)


def write_name(name: str, syntax: CallSyntax) -> str:
    return escape(name) if syntax.in_json else name


def _write_arguments(arguments: dict[str, Any], notation: Tags | Code) -> str:
    if isinstance(notation, Code):
        return _write_members(arguments, notation).join(notation.brackets)
    return "".join(
        fill(
            notation.pattern,
            key=key,
            value=value if isinstance(value, str) else _json(value),
            is_string=_json(isinstance(value, str)),
        )
        for key, value in arguments.items()
    )


def _write_members(members: dict[str, Any], code: Code) -> str:
    written = []
    for key, value in members.items():
        name = key if SIMPLE_KEY.fullmatch(key) else _write_value(key, code)
        written.append(name + code.assign + _write_value(value, code))
    return code.comma.join(written)


def _write_value(value: object, code: Code) -> str:
    if not code.quote:
        return repr(value) if value is None or isinstance(value, bool) else _json(value)
    if isinstance(value, dict):
        return "{" + _write_members(value, code) + "}"
    if isinstance(value, list):
        return "[" + code.comma.join(_write_value(item, code) for item in value) + "]"
    if isinstance(value, str) and code.quote not in value:
        return code.quote + value + code.quote
    return _json(value)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
