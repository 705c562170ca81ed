"""Finds the variables that a server gives its chat template.

No server shows them. So it renders a few sample chats, and we search for the values with which our rendering
comes out the same.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from chatshim import samples
from chatshim.backends.base import Backend
from chatshim.backends.http.client import Json
from chatshim.errors import ApiError, BadRequest
from chatshim.profile import Templating
from chatshim.request import Tool
from chatshim.templates.rendering.functions import FUNCTIONS
from chatshim.templates.rendering.variables import DATE_FORMATS, Today, preserving_reasoning

Variables = dict[str, Any]

_REASONING = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), samples.REASONING)
_NOT_VARIABLES = {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token", *FUNCTIONS}
_PLACEHOLDER = 987654321
"""Stands for a variable's value, to show where a template prints it."""
_CONTEXT = 12
"""How many characters on each side of a printed variable find its place in the server's prompt."""
_WORD = re.compile(r"\w+|\W")
_QUOTED_WORD = re.compile(r"""["']([\w/-]{1,20})["']""")


@dataclass(frozen=True)
class ServerVariables:
    values: Variables
    is_confirmed: bool
    """Whether we render ordinary chats exactly as the server does with these."""


@dataclass(frozen=True)
class _Sample:
    """A chat, in the form that the template takes, and the server's prompt for it."""

    messages: list[Json]
    tools: list[Json] | None
    variables: Variables
    server_tokens: list[int]


async def find_server_variables(
    backend: Backend, templating: Templating, bos: str | None, *, tools_must_match: bool
) -> ServerVariables:
    bos_ids = backend.model_info.added_before or (await backend.tokenize(bos) if bos else [])
    search = _Search(backend, templating, bos_ids)
    plain = await search.match("u"), await search.match("suau")
    # Servers rewrite reasoning and tools in their own ways, so these two may differ with the same template.
    await search.match("suau", with_reasoning=True)
    tools_match = await search.match("suau", samples.TOOLS[:1])
    values = {name: _as_today(value) for name, value in search.needed().items()}
    return ServerVariables(values, all(plain) and (tools_match or not tools_must_match))


class _Search:
    """Collects, sample by sample, the variables that explain the server's prompts."""

    def __init__(self, backend: Backend, templating: Templating, bos_ids: list[int]) -> None:
        self.backend, self.templating, self.bos_ids = backend, templating, bos_ids
        self.template = templating.chat.template
        self.found: Variables = {}
        self.asked: list[_Sample] = []
        self.matched: list[_Sample] = []

    async def match(self, pattern: str, tools: Sequence[Tool] = (), *, with_reasoning: bool = False) -> bool:
        """Adds to `found` what a sample chat shows, and returns whether our prompt is then the server's."""
        try:
            sample = await self._ask_server(pattern, [*tools], with_reasoning)
            self.asked.append(sample)
            if not await self._agrees([sample], self.found) and not await self._explain(sample):
                return False
        except ApiError as error:
            # Some servers answer 500 to tools or reasoning that their template cannot take.
            if error.status == 400 or (error.code == "upstream_error" and (tools or with_reasoning)):
                return False
            raise
        self.matched.append(sample)
        return True

    def needed(self) -> Variables:
        """Returns `found` without the variables that have no effect, which might override a client's."""
        needed = self.found
        for name in reversed(self.found):
            rest = {other: value for other, value in needed.items() if other != name}
            with suppress(BadRequest):
                if all(self._render(one, rest) == self._render(one, needed) for one in self.asked):
                    needed = rest
        return needed

    async def _ask_server(self, pattern: str, tools: list[Tool], with_reasoning: bool) -> _Sample:
        chat_format, notation = self.templating.chat, self.templating.reply.notation
        chat = samples.chat(pattern)
        body = samples.request_body(chat_format.fit_for_server(chat, [], notation)[0], tools)
        fitted = chat_format.fit(chat, tools if chat_format.lists_tools else [], notation)
        for message in (*body["messages"], *fitted.messages):
            if with_reasoning and message["role"] == "assistant":
                message.update(_REASONING)
        tokens = self._without_bos(await self.backend.chat_tokens(body))
        return _Sample(fitted.messages, fitted.tools, dict(fitted.variables), tokens)

    async def _explain(self, sample: _Sample) -> bool:
        """Searches for variables that give the server's prompt, and returns whether it found them.

        A usual value is kept if it brings us closer to that prompt. A guess must make the prompts equal.
        """
        tried = [*self.matched, sample]
        prompts = [(one, await self.backend.detokenize(one.server_tokens)) for one in tried]
        usual = await asyncio.to_thread(self._closest, prompts, self.found, guess=False)
        if await self._agrees(self.matched, usual):
            self.found = usual
            if await self._agrees([sample], usual):
                return True
        guessed = await asyncio.to_thread(self._closest, prompts, self.found, guess=True)
        if agrees := await self._agrees(tried, guessed):
            self.found = guessed
        return agrees

    def _closest(self, prompts: list[tuple[_Sample, str]], found: Variables, *, guess: bool) -> Variables:
        """Adds the variable that removes the most difference from the server's prompts, until none does."""
        theirs = [(sample, _words(prompt)) for sample, prompt in prompts]

        def difference(variables: Variables) -> float:
            try:
                pairs = [(_words(self._text(sample, variables)), words) for sample, words in theirs]
            except BadRequest:
                return float("inf")
            return sum((ours - words).total() + (words - ours).total() for ours, words in pairs)

        while True:
            changes = [*self._usual_values(), *(self._guesses(*prompts[-1], found) if guess else ())]
            best = min([found, *(found | change for change in changes)], key=difference)
            if best is found:
                return found
            found = best

    def _usual_values(self) -> list[Variables]:
        """Returns what servers set by default, or by a flag of their own."""
        dates = [{name: str(Today(date_format))} for name, date_format in DATE_FORMATS.items()]
        history = map(preserving_reasoning, (True, False))
        return [*map(dict, self.templating.reply.efforts.values()), *history, *dates]

    def _guesses(self, sample: _Sample, prompt: str, found: Variables) -> Iterator[Variables]:
        """Yields for each variable both booleans, words near it in the source, and the printed value."""
        for name in sorted(self.template.variables_read - _NOT_VARIABLES):
            mentions = re.findall(rf"(?<![\w.]){name}\b(?=((?:.*\n?){{1,5}}))", self.template.source)
            words = sorted(set(_QUOTED_WORD.findall("".join(mentions))))
            listed = found[name] if isinstance(found.get(name), list) else []
            values: list[Any] = [True, False, *words, *([*listed, word] for word in words)]
            for kind in (str, int):
                with suppress(BadRequest, ValueError):
                    printed = _printed(self._text(sample, found | {name: kind(_PLACEHOLDER)}), prompt)
                    # What follows a usual variable on further lines was printed for another one.
                    if name not in found or "\n" not in printed:
                        values.append(kind(printed))
            yield from ({name: value} for value in values)

    async def _agrees(self, tried: list[_Sample], variables: Variables) -> bool:
        ours = [await self.backend.tokenize(self._render(sample, variables)) for sample in tried]
        return [*map(self._without_bos, ours)] == [sample.server_tokens for sample in tried]

    def _render(self, sample: _Sample, variables: Variables) -> str:
        """Renders without the config's `template_vars`, which the server lacks."""
        return self.template.render(
            sample.messages, tools=sample.tools, variables=variables | sample.variables
        )

    def _text(self, sample: _Sample, variables: Variables) -> str:
        """Renders without the leading BOS, as the server's prompts are kept."""
        return self._render(sample, variables).removeprefix(self.template.bos_token)

    def _without_bos(self, tokens: list[int]) -> list[int]:
        return tokens[len(self.bos_ids) :] if tokens[: len(self.bos_ids)] == self.bos_ids else tokens


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text))


def _printed(ours: str, theirs: str) -> str:
    """Returns what `theirs` holds where `ours` holds the placeholder, or raises ValueError."""
    before, after, *_ = ours.split(str(_PLACEHOLDER))
    before = before[-_CONTEXT:]
    start = theirs.index(before) + len(before)
    return theirs[start : theirs.index(after[:_CONTEXT], start)]


def _as_today(value: Any) -> Any:
    """Turns today's date into `Today`, so that it does not go stale. The server's time zone may differ."""
    for date_format in DATE_FORMATS.values():
        with suppress(TypeError, ValueError):
            if abs((datetime.strptime(value, date_format).date() - date.today()).days) <= 1:
                return Today(date_format)
    return value
