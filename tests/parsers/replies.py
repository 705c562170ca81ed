"""Formats to test with, and replies folded from their events."""

import json
from dataclasses import dataclass, field
from functools import cache

from chatshim.events import CallArguments, CallStart, Reasoning, Text
from chatshim.parsers import detect_format
from chatshim.request import Tool
from chatshim.templates import ChatFormat, Template

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tool(name, required=(), strict=False, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return Tool({"name": name, "description": "A tool", "parameters": parameters, "strict": strict})


STRING, INTEGER = {"type": "string", "description": "Text"}, {"type": "integer", "description": "A count"}
TOOLS = [
    tool("tide", ["port"], port=STRING, days=INTEGER),
    tool("tide_table", port=STRING),
    tool("now"),
    tool(
        "plan",
        route={"type": "object", "additionalProperties": {}, "description": "A route"},
        stops={"type": "array", "items": STRING, "description": "Ports"},
        night={"type": "boolean", "description": "Sail at night"},
        depth={"type": "number", "description": "Metres"},
    ),
]


def chat_of(source):
    return ChatFormat(Template(source, name="test", eos_token="<|im_end|>"))


@cache
def named(tool_format="generic", reasoning_format="think"):
    """A family's format, on a template that has none of its own."""
    source = CHATML
    if tool_format == "harmony":
        reasoning_format = "harmony"
        source = source.replace("{{ m.content }}", "<|channel|>final<|message|>{{ m.content }}")
    if tool_format == "functionary-v3.2":
        source = source.replace("{{ m.content }}", "all\n{{ m.content }}")
    return detect_format(chat_of(source), tool_format=tool_format, reasoning_format=reasoning_format)


@dataclass
class Reply:
    text: str = ""
    reasoning: str = ""
    raw_calls: list = field(default_factory=list)
    unfinished: bool = False
    unreadable: str = ""
    ids: list = field(default_factory=list, compare=False)

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.raw_calls]


def fold(events):
    reply = Reply()
    for event in events:
        if isinstance(event, CallStart):
            assert event.index == len(reply.raw_calls)
            assert event.id
            assert event.id not in reply.ids
            reply.raw_calls.append([event.name, ""])
            reply.ids.append(event.id)
            continue
        assert event.text
        if isinstance(event, CallArguments):
            assert event.index == len(reply.raw_calls) - 1
            reply.raw_calls[-1][1] += event.text
        elif isinstance(event, Reasoning):
            reply.reasoning += event.text
        else:
            assert isinstance(event, Text)
            reply.text += event.text
    return reply


def read_pieces(form, pieces, thinking="possible", tools=TOOLS, cut=False, **options):
    reader = form.parser(thinking, tools, **options)
    reply = fold([event for piece in pieces for event in reader.feed(piece)] + reader.close(cut=cut))
    reply.unfinished, reply.unreadable = reader.unfinished, reader.unreadable
    return reply


def read(form, text, *arguments, **options):
    """The reply up to its first stop, which must be the same whole and one character at a time."""
    for stop in form.stops:
        text = text.partition(stop)[0]
    whole = read_pieces(form, [text], *arguments, **options)
    assert read_pieces(form, text, *arguments, **options) == whole
    return whole
