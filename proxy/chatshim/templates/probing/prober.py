"""Renders sample chats with a template, and tells whether they reach the prompt intact."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, product
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from chatshim import samples
from chatshim.errors import ApiError, ConfigError
from chatshim.request import Message, Tool, ToolCall
from chatshim.templates.capabilities import TemplateCapabilities
from chatshim.templates.fitting.inputs import FittedChat, fit
from chatshim.templates.rendering.template import OVER_BUDGET, Template

Sample = list[Message] | str
"""A sample chat, or the pattern from which `samples.chat` makes it."""


class PlainNotation:
    """The simplest `ToolNotation`, for use before the model's own is known."""

    def describe(self, tools: Sequence[Tool]) -> str:
        return " ".join(tool.name for tool in tools)

    def write_calls(self, calls: Sequence[ToolCall]) -> str:
        return " ".join(f"{call.name} {call.arguments}" for call in calls)

    def write_result(self, message: Message) -> str:
        return message.content


class Prober(Struct):
    """Fits sample chats to the capabilities that were learned so far, and renders them."""

    template: Template
    variables: Mapping[str, Any]
    tools: list[Tool]
    capabilities: TemplateCapabilities = TemplateCapabilities()
    errors: list[str] = []
    prompts: set[str] = set()
    """Every prompt that was rendered, to be searched for markers."""

    def assuming(self, **capabilities: Any) -> Self:
        """Returns a copy with other capabilities, which adds to the same `errors` and `prompts`."""
        return replace(self, capabilities=replace(self.capabilities, **capabilities))

    def learn(self, **capabilities: Any) -> None:
        self.capabilities = replace(self.capabilities, **capabilities)

    def learn_first(self, *chats: Sample, **options: Iterable[Any]) -> bool:
        """Learns the first combination of options that keeps the chats, and returns whether there is one.

        Each keyword lists values of one capability. The last keyword varies fastest.
        """
        for values in product(*options.values()):
            candidate = self.assuming(**dict(zip(options, values, strict=True)))
            if candidate.keeps(*chats):
                self.capabilities = candidate.capabilities
                return True
        return False

    def keeps(self, *chats: Sample) -> bool:
        """Returns whether every chat reaches the prompt whole and in order."""
        return all(_is_intact(messages, self.render(messages)) for messages in map(_messages, chats))

    def fit(self, chat: Sample) -> FittedChat:
        return fit(_messages(chat), self.tools, PlainNotation(), self.capabilities)

    def render(self, chat: Sample | FittedChat, *, add_generation_prompt: bool = True) -> str:
        """Returns the prompt, or an empty string if the template raises."""
        fitted = chat if isinstance(chat, FittedChat) else self.fit(chat)
        try:
            prompt = fitted.render(
                self.template, {**fitted.variables, **self.variables}, add_generation_prompt
            )
        except ApiError as error:
            if error.code == OVER_BUDGET:
                raise ConfigError(error.message) from None
            self.errors.append(error.message)
            return ""
        self.prompts.add(prompt)
        return prompt


def between(prompt: str, first: str, second: str = "") -> str:
    """Returns what follows `first`, up to `second` or the end. It is empty if either is missing."""
    rest = prompt.partition(first)[2]
    return rest[: max(rest.find(second), 0)] if second else rest


def _messages(chat: Sample) -> list[Message]:
    return samples.chat(chat) if isinstance(chat, str) else chat


def _is_intact(messages: list[Message], prompt: str) -> bool:
    # Arguments as a Python dict or as doubly encoded JSON, and content parts as a Python list.
    misprints = (f"{{'{samples.KEY}'", f'\\"{samples.KEY}', "'text': 'zq")
    if not prompt or any(misprint in prompt for misprint in misprints):
        return False
    spans = []
    for index, message in enumerate(messages):
        texts = [message.content]
        for call in message.tool_calls:
            texts += [call.name, *json.loads(call.arguments).values()]
        if not all(text in prompt for text in texts):
            return False
        # Templates choose where the leading system turn goes, and fitting may interleave calls with results.
        if message.content and (index or message.role != "system"):
            start = prompt.index(message.content)
            spans.append((start, start + len(message.content)))
    # Texts that touch would run together, and could form a marker between them.
    return all(end < start for (_, end), (start, _) in pairwise(spans))
