"""Messages, tools and formats that the template tests share."""

import json
from functools import cache

from chatshim.request import Message, Tool, ToolCall
from chatshim.templates import ChatFormat, Template, load_template

TIDE = Tool(
    {
        "name": "tide",
        "description": "The next high tide.",
        "parameters": {
            "type": "object",
            "properties": {"port": {"type": "string", "description": "A harbour."}},
            "required": ["port"],
        },
    }
)


class Notation:
    def describe(self, tools):
        return "Tools: " + json.dumps([tool.function for tool in tools])

    def write_calls(self, calls):
        return "\n".join(f"Call {call.name} {call.arguments}" for call in calls)

    def write_result(self, message):
        return f"Result of {message.name or 'a tool'}: {message.content}"


NOTATION = Notation()


def system(text, **fields):
    return Message("system", text, **fields)


def user(text, **fields):
    return Message("user", text, **fields)


def assistant(text, *calls, **fields):
    return Message("assistant", text, tool_calls=calls, **fields)


def call(port, id="c1"):
    return ToolCall(id, "tide", json.dumps({"port": port}))


def result(text, id="c1"):
    return Message("tool", text, tool_call_id=id)


@cache
def built_in(name):
    return ChatFormat(Template(load_template(name).source, name=name, bos_token="<s>", eos_token="</s>"))


def format_of(source, **options):
    return ChatFormat(Template(source, name="sample", **options))


def prompt_of(chat_format, messages, tools=(), **options):
    return chat_format.render(chat_format.fit(messages, list(tools), NOTATION), **options)
