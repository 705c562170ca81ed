"""The sample chats and tools with which templates and servers are probed.

Their texts are made-up words, most of the form `zq...qz`. No template writes those by itself, so a probe can
find where each part of a chat went in the prompt.
"""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from chatshim.request import Message, Role, Tool, ToolCall

ROLES: dict[str, Role] = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
KEY, REASONING, NAME, RESULT = "zqkeyqz", "zqreasonqz", "zqnameqz", "zqresultqz"
SECOND_CALL = 50
"""Added to a turn's index to number its second call."""


def text(index: int) -> str:
    """Returns the content of the turn at this index of a sample chat."""
    return f"zqtext{index}qz"


def argument(index: int) -> str:
    """Returns the value that the call at this index passes for `KEY`."""
    return f"zqvalue{index}qz"


def tool_name(index: int) -> str:
    """Returns the name of the tool that is called at this index."""
    return f"zqtool{index}qz"


def chat(pattern: str, *, reasoning: bool = False) -> list[Message]:
    """Returns a chat with one turn for each letter of the pattern.

    The letters are those of `ROLES`, `c` for a call, `b` for both text and a call, and `p` for two parallel
    calls. A tool result answers the earliest open call, if there is one.
    """
    messages = []
    open_ids: list[str] = []
    for index, letter in enumerate(pattern):
        message = Message(ROLES.get(letter, "assistant"), "" if letter in "cp" else text(index))
        if letter in "cbp":
            numbers = (index, index + SECOND_CALL) if letter == "p" else (index,)
            calls = [ToolCall(f"call_{n}", tool_name(n), json.dumps({KEY: argument(n)})) for n in numbers]
            message.tool_calls, open_ids = tuple(calls), [call.id for call in calls]
        elif letter == "t":
            message.tool_call_id = open_ids.pop(0) if open_ids else "call_unknown"
        if reasoning and message.role == "assistant":
            message.reasoning = REASONING
        messages.append(message)
    return messages


def _tool(name: str) -> Tool:
    properties = {key: {"type": "string", "description": "Text"} for key in _ARGUMENTS}
    parameters = {"type": "object", "properties": properties, "required": ["keyone"]}
    return Tool({"name": name, "description": "A tool", "parameters": parameters})


_ARGUMENTS = {"keyone": "valueone", "keytwo": "valuetwo"}
CALLS = (
    ToolCall("idofcall1", "toolone", json.dumps(_ARGUMENTS)),
    ToolCall("idofcall2", "tooltwo", json.dumps(_ARGUMENTS)),
)
"""Two valid calls of `TOOLS`. Their ids have the nine characters that Mistral's models insist on."""
TOOLS = [_tool(call.name) for call in CALLS]
NESTED_CALL = ToolCall("idofcall1", "toolone", '{"keyone": "7", "nested": {"list": [1, true, "a b"]}}')
CALL_AND_RESULT = (
    Message("assistant", tool_calls=CALLS[:1]),
    Message("tool", RESULT, tool_call_id=CALLS[0].id),
)


def request_body(messages: Sequence[Message], tools: Sequence[Tool] = ()) -> dict[str, Any]:
    """Returns a sample chat as the fields of a request to a server's chat route."""
    body: dict[str, Any] = {"messages": [_openai_message(message) for message in messages]}
    if tools:
        body["tools"] = [{"type": "function", "function": tool.function} for tool in tools]
    return body


def _openai_message(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if calls := msgspec.to_builtins(message.tool_calls):
        fields["tool_calls"] = [
            {"id": call.pop("id"), "type": "function", "function": call} for call in calls
        ]
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    return fields
