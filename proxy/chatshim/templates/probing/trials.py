"""Marked chats, and what a template makes of them."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct

from chatshim.errors import ApiError, ConfigError
from chatshim.request import Message, Role, Tool, ToolCall
from chatshim.templates.capabilities import TemplateCapabilities
from chatshim.templates.fitting.values import Fitted, fit
from chatshim.templates.rendering.template import OVER_BUDGET, Template

ROLES: dict[str, Role] = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
KEY, REASONING, NAME = "zqkeyqz", "zqreasonqz", "zqnameqz"
SECOND_CALL = 50
"""Added to a turn's index to number its second call."""


def text_mark(index: int) -> str:
    return f"zqtext{index}qz"


def value_mark(index: int) -> str:
    return f"zqvalue{index}qz"


def tool_mark(index: int) -> str:
    return f"zqtool{index}qz"


def marked_tool(name: str) -> Tool:
    properties = {"place": {"type": "string", "description": "A place."}}
    parameters = {"type": "object", "properties": properties, "required": ["place"]}
    return Tool({"name": name, "description": "A tool.", "parameters": parameters})


def chat(pattern: str) -> list[Message]:
    """A turn per letter: those of ROLES, `c` for a call, `b` for one beside text and `p` for two calls.

    A result answers the earliest open call, if there is one.
    """
    messages = []
    waiting: list[str] = []
    for index, letter in enumerate(pattern):
        if letter == "t":
            answered = waiting.pop(0) if waiting else "call_unknown"
            messages.append(Message("tool", text_mark(index), tool_call_id=answered))
        elif letter in ROLES:
            messages.append(Message(ROLES[letter], text_mark(index)))
        else:
            numbers = (index, index + SECOND_CALL) if letter == "p" else (index,)
            calls = [ToolCall(f"call_{n}", tool_mark(n), json.dumps({KEY: value_mark(n)})) for n in numbers]
            waiting = [call.id for call in calls]
            text = text_mark(index) if letter == "b" else ""
            messages.append(Message("assistant", text, tool_calls=tuple(calls)))
    return messages


class PlainNotation:
    def describe(self, tools: Sequence[Tool]) -> str:
        return " ".join(tool.name for tool in tools)

    def write_calls(self, calls: Sequence[ToolCall]) -> str:
        return " ".join(f"{call.name} {call.arguments}" for call in calls)

    def write_result(self, message: Message) -> str:
        return message.content


class Trials(Struct):
    """Renders chats as a template with given traits would have them fitted, with or without tools."""

    template: Template
    variables: Mapping[str, Any]
    tools: list[Tool]
    failure: str = ""
    """Why the first render that raised did so."""
    prompts: set[str] = set()

    def fit(self, capabilities: TemplateCapabilities, messages: list[Message] | str) -> Fitted:
        messages = chat(messages) if isinstance(messages, str) else messages
        return fit(messages, self.tools, PlainNotation(), capabilities)

    def render(
        self, capabilities: TemplateCapabilities, messages: list[Message] | str, *, generate: bool = True
    ) -> str:
        return self.render_fitted(self.fit(capabilities, messages), generate=generate)

    def render_fitted(self, fitted: Fitted, *, generate: bool = True) -> str:
        """The prompt, or an empty string where the template raises."""
        try:
            prompt = self.template.render(
                fitted.closed() if generate else fitted.messages,
                tools=fitted.tools,
                add_generation_prompt=generate,
                variables={**fitted.variables, **self.variables},
            )
        except ApiError as error:
            if error.code == OVER_BUDGET:
                raise ConfigError(error.message) from None
            self.failure = self.failure or error.message
            return ""
        prompt = fitted.completed(prompt)
        self.prompts.add(prompt)
        return prompt

    def keeps(self, capabilities: TemplateCapabilities, *chats: list[Message] | str) -> bool:
        """Whether every chat arrives whole and in order."""
        for each in chats:
            messages = chat(each) if isinstance(each, str) else each
            if not _is_intact(messages, self.render(capabilities, messages)):
                return False
        return True


def _is_intact(messages: list[Message], prompt: str) -> bool:
    if not prompt or f"{{'{KEY}'" in prompt or f'\\"{KEY}' in prompt or "'text': 'zq" in prompt:
        return False
    spans = []
    for index, message in enumerate(messages):
        marks = [message.content] if message.content else []
        for call in message.tool_calls:
            marks += [call.name, *json.loads(call.arguments).values()]
        if not all(mark in prompt for mark in marks):
            return False
        # Templates choose where the leading system turn goes, and fitting may interleave calls with results.
        if message.content and (index or message.role != "system"):
            start = prompt.index(message.content)
            spans.append((start, start + len(message.content)))
    # Texts that touch would run together, and could spell a marker between them.
    return all(end < start for (_, end), (start, _) in pairwise(spans))


def between(prompt: str, first: str, second: str = "") -> str:
    """What follows the mark `first`, up to the mark `second` or the end. Empty if either is missing."""
    rest = prompt.partition(first)[2]
    return rest[: max(rest.find(second), 0)] if second else rest
