"""Custom tools, whose input is free text. A model sees one as a function of one string, `input`."""

import json
import re
from collections.abc import Container, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from chatshim.api.body import Json, NonEmpty, checked
from chatshim.events import CallArguments, CallStart, Event, Finish
from chatshim.json_values import spaced_json
from chatshim.request import Constraint, Tool

_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_OPENING = re.compile(r'\s*\{\s*"input"\s*:\s*"')
_LONGEST_OPENING = 128
_WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}'
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})*+"
)


class _CustomDeclaration(Struct):
    name: NonEmpty
    description: str | None = None
    format: Json | None = None


class _InputGrammar(Struct):
    syntax: Literal["lark", "regex"]
    definition: str


def read_custom_tool(declaration: Any, param: str) -> Tool:
    declared = checked(declaration, _CustomDeclaration, param)
    description, grammar = declared.description or "", None
    if (input_format := declared.format) and input_format.get("type") != "text":
        # The chat API wraps the grammar in one more object than the Responses API does.
        given = checked(input_format.get("grammar", input_format), _InputGrammar, f"{param}.format")
        grammar = Constraint(given.syntax, given.definition, f"{param}.format")
        description += f"\n\nThe input must fit this {given.syntax} grammar:\n{given.definition}"
    function = {"name": declared.name, "description": description.lstrip(), "parameters": _ONE_STRING}
    return Tool(function, is_custom=True, input_grammar=grammar)


def custom_arguments(text: str) -> str:
    """Returns the arguments that the model sees for a call with this input."""
    return spaced_json({"input": text})


def custom_input(arguments: str) -> str:
    """Returns the input that the client gets for a call with these arguments."""
    decoder = InputDecoder()
    return decoder.feed(arguments) + decoder.finish()


class InputDecoder:
    """Turns the fragments of a custom call's arguments into fragments of its input."""

    def __init__(self) -> None:
        self._start = ""
        self._held: list[str] = []
        self._is_in_input = False

    def feed(self, fragment: str) -> str:
        self._held.append(fragment)
        if not self._is_in_input:
            self._start = (self._start + fragment)[:_LONGEST_OPENING]
            if not (opening := _OPENING.match(self._start)):
                return ""
            self._held, self._is_in_input = ["".join(self._held)[opening.end() :]], True
        text = "".join(self._held)
        end = whole.end() if (whole := _WHOLE_CHARACTERS.match(text)) else 0
        # What is left is the start of an escape, or the closing quote, after which nothing counts.
        self._held = [text[end : end + len(r"\ud83c\udf0a")]]
        decoded: str = json.loads(f'"{text[:end]}"', strict=False)
        return decoded

    def finish(self) -> str:
        """Returns the input if the arguments did not begin with `input`: their one string, or else all."""
        if self._is_in_input:
            return ""
        arguments = "".join(self._held)
        try:
            values = list(msgspec.json.decode(arguments, type=dict[str, str]).values())
        except msgspec.DecodeError:
            return arguments
        return values[0] if len(values) == 1 else arguments


class CallInput(CallArguments):
    """A fragment of a custom call's input."""


class InputStream:
    """Replaces the arguments of custom calls with their input, in the events of one choice."""

    def __init__(self, custom_names: Container[str]) -> None:
        self._custom_names = custom_names
        self._decoders: dict[int, InputDecoder] = {}

    def decoded(self, events: list[Event]) -> Iterator[Event]:
        for event in events:
            if isinstance(event, CallArguments) and event.index in self._decoders:
                if text := self._decoders[event.index].feed(event.text):
                    yield CallInput(event.index, text)
                continue
            if isinstance(event, CallStart) and event.name in self._custom_names:
                self._decoders[event.index] = InputDecoder()
            elif isinstance(event, Finish):
                for index, decoder in self._decoders.items():
                    if rest := decoder.finish():
                        yield CallInput(index, rest)
            yield event
