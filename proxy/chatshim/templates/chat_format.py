"""The entry point for using a template: it probes the template once, then fits and renders chats."""

from collections.abc import Mapping
from copy import copy
from datetime import date
from typing import Any, Self

from msgspec.structs import replace

from chatshim import samples
from chatshim.errors import ApiError
from chatshim.request import Change, Message, Tool
from chatshim.templates.capabilities import ToolNotation
from chatshim.templates.fitting import inputs
from chatshim.templates.fitting.inputs import FittedChat
from chatshim.templates.fitting.tools import ToolFitter
from chatshim.templates.probing.markers import find_end_of_turn, find_markers
from chatshim.templates.probing.prober import PlainNotation, Prober
from chatshim.templates.probing.steps import probe_with_tools, probe_without_tools
from chatshim.templates.prompt_splitter import PromptSplitter
from chatshim.templates.rendering.prefill import render_open
from chatshim.templates.rendering.template import EMPTY, OVER_BUDGET, Template
from chatshim.templates.rendering.variables import merge_variables


class ChatFormat:
    """A template and its capabilities. `variables` are the operator's; a request's own override them."""

    def __init__(self, template: Template, variables: Mapping[str, Any] = EMPTY) -> None:
        self.template = template
        self._variables = variables
        self._server_variables = EMPTY

        # Tools can switch a template to other rules, or to another template altogether.
        plain, with_tools = Prober(template, variables, []), Prober(template, variables, samples.TOOLS[:1])
        probe_without_tools(plain)
        self.lists_tools = probe_with_tools(with_tools)
        probed = [plain, with_tools] if self.lists_tools else [plain]
        self._plain, self._with_tools = plain.capabilities, probed[-1].capabilities

        first_prompt = plain.render("u")
        self.writes_bos = self._without_bos(first_prompt) != first_prompt
        self.end_of_turn = tuple(dict.fromkeys(stop for each in probed for stop in find_end_of_turn(each)))
        texts = [*sorted(plain.prompts | with_tools.prompts), *template.literals]
        self.markers = tuple(find_markers(template, texts))
        self.renders_calls = self._with_tools.renders_calls
        self.reasoning_field = self._plain.reasoning_field or self._with_tools.reasoning_field
        self.variables_read = template.variables_read

        self._tool_fitter = ToolFitter(self._render_tools, lists_tools=self.lists_tools)
        self._splitter: tuple[date, PromptSplitter] | None = None

    def with_server_variables(self, variables: Mapping[str, Any]) -> Self:
        """Returns a copy that also renders with the server's variables. All others override those."""
        chat_format = copy(self)
        chat_format._server_variables, chat_format._splitter = variables, None
        return chat_format

    def fit(self, messages: list[Message], tools: list[Tool], notation: ToolNotation) -> FittedChat:
        """Rewrites a chat so that the template loses nothing of it."""
        listed, description, tool_changes = self._tool_fitter.fit(tools, notation)
        fitted = inputs.fit(
            messages, listed, notation, self._with_tools if tools else self._plain, description
        )
        fitted.changes += tool_changes
        return fitted

    def fit_for_server(
        self, messages: list[Message], tools: list[Tool], notation: ToolNotation
    ) -> tuple[list[Message], list[Tool], list[Change]]:
        """Fits a chat for a server that renders the template. Tools described in text are left out."""
        listed, description, tool_changes = self._tool_fitter.fit(tools, notation)
        capabilities = self._with_tools if tools else self._plain
        messages, changes = inputs.fit_for_server(messages, notation, capabilities, description)
        return messages, listed, changes + tool_changes

    def render(
        self,
        fitted: FittedChat,
        *,
        variables: Mapping[str, Any] = EMPTY,
        add_generation_prompt: bool = True,
        continue_final: bool = False,
    ) -> str:
        """Returns the prompt. With `continue_final` the last turn stays open, unless it holds tool calls."""
        variables = merge_variables(self._server_variables, fitted.variables, self._variables, variables)
        if not continue_final or "tool_calls" in fitted.messages[-1]:
            return fitted.render(self.template, variables, add_generation_prompt or continue_final)

        def render(messages: list[dict[str, Any]], generate: bool) -> str:
            return replace(fitted, messages=messages, closing_turn=None).render(
                self.template, variables, generate
            )

        return render_open(render, fitted.messages, fitted.ends_in_filler)

    def read_back(self, prompt: str) -> list[Message] | None:
        """Returns the chat that renders as exactly this prompt, if any. A prefill is its final message."""
        prompt = self._without_bos(prompt)
        for messages in self._current_splitter().candidates(prompt):
            final = messages[-1]
            is_closed = final.role == "assistant" and any(stop in final.content for stop in self.end_of_turn)
            if not is_closed and self._render_unchanged(messages) == prompt:
                return messages
        return None

    def _render_tools(self, tools: list[Tool]) -> str | None:
        try:
            return self.render(inputs.fit(samples.chat("u"), tools, PlainNotation(), self._with_tools))
        except ApiError as error:
            if error.code == OVER_BUDGET:
                raise
            return None

    def _current_splitter(self) -> PromptSplitter:
        today = date.today()  # Some templates print it.
        if self._splitter is None or self._splitter[0] != today:
            self._splitter = (today, PromptSplitter(self._render_unchanged))
        return self._splitter[1]

    def _render_unchanged(self, messages: list[Message]) -> str | None:
        fitted = self.fit(messages, [], PlainNotation())
        if len(fitted.messages) != len(messages):
            return None
        try:
            return self._without_bos(self.render(fitted, continue_final=messages[-1].role == "assistant"))
        except ApiError:
            return None

    def _without_bos(self, prompt: str) -> str:
        bos = self.template.bos_token
        return prompt.replace(bos, "", 1) if bos and prompt.lstrip().startswith(bos) else prompt
