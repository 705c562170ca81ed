"""A template together with all that probing it shows."""

from collections.abc import Mapping
from copy import copy
from datetime import date
from typing import Any, Self

from chatshim.errors import ApiError
from chatshim.request import Change, Message, Tool
from chatshim.templates.capabilities import ToolNotation
from chatshim.templates.fitting import values
from chatshim.templates.fitting.tools import ToolFitter
from chatshim.templates.fitting.values import Fitted
from chatshim.templates.probing.markers import find_end_of_turn, find_markers
from chatshim.templates.probing.probe import probe, probe_with_tools
from chatshim.templates.probing.trials import PlainNotation, Trials, chat, marked_tool
from chatshim.templates.prompt_splitter import Splitter
from chatshim.templates.rendering.prefill import render_open
from chatshim.templates.rendering.template import EMPTY, OVER_BUDGET, Template
from chatshim.templates.rendering.variables import Today, merge_variables


class ChatFormat:
    """Probes the template once. `variables` are the operator's; a request's own override them."""

    def __init__(self, template: Template, variables: Mapping[str, Any] = EMPTY) -> None:
        self.template = template
        self._variables = variables
        self.server_variables = EMPTY
        """What the server gives the template. All other variables override these."""

        # Tools can switch a template to other rules, or to another template altogether.
        plain = Trials(template, variables, [])
        tooled = Trials(template, variables, [marked_tool("zqlistedqz")])
        self._plain = self._tooled = probe(plain)
        stops = find_end_of_turn(plain, self._plain)
        if capabilities := probe_with_tools(tooled):
            self._tooled = capabilities
            stops += find_end_of_turn(tooled, capabilities)

        first_prompt = plain.render(self._plain, "u")
        self.writes_bos = self._without_bos(first_prompt) != first_prompt
        self.end_of_turn = tuple(dict.fromkeys(stops))
        texts = [*sorted(plain.prompts | tooled.prompts), *template.literals]
        self.markers = tuple(find_markers(template, texts))
        self.lists_tools = self._tooled.lists_tools
        self.renders_calls = self._tooled.renders_calls
        self.reasoning_field = self._plain.reasoning_field or self._tooled.reasoning_field
        self.variables_read = template.variables_read

        self._tool_fitter = ToolFitter(self._render_tools, lists_tools=self.lists_tools)
        self._is_dated = "strftime_now" in self.variables_read or bool(self._plain.supplied)
        self._splitter: tuple[date | None, Splitter] | None = None

    def with_server_variables(self, variables: Mapping[str, Any]) -> Self:
        chat_format = copy(self)
        chat_format.server_variables, chat_format._splitter = variables, None
        chat_format._is_dated |= any(isinstance(value, Today) for value in variables.values())
        return chat_format

    def fit(self, messages: list[Message], tools: list[Tool], notation: ToolNotation) -> Fitted:
        if not tools:
            return values.fit(messages, tools, notation, self._plain)
        listed, description, tool_changes = self._tool_fitter.fit(tools, notation)
        fitted = values.fit(messages, listed, notation, self._tooled, description)
        fitted.changes += tool_changes
        return fitted

    def fit_for_server(
        self, messages: list[Message], tools: list[Tool], notation: ToolNotation
    ) -> tuple[list[Message], list[Tool], list[Change]]:
        """The same fitting, for a server that renders the template. Tools described in text are left out."""
        listed, description, tool_changes = self._tool_fitter.fit(tools, notation) if tools else ([], "", [])
        capabilities = self._tooled if tools else self._plain
        messages, changes = values.fit_for_server(messages, notation, capabilities, description)
        return messages, listed, changes + tool_changes

    def render(
        self,
        fitted: Fitted,
        *,
        variables: Mapping[str, Any] = EMPTY,
        add_generation_prompt: bool = True,
        continue_final: bool = False,
    ) -> str:
        """With `continue_final` the last turn stays open, unless it holds tool calls."""
        if self.server_variables or fitted.variables or self._variables or variables:
            variables = merge_variables(self.server_variables, fitted.variables, self._variables, variables)

        def render(messages: list[dict[str, Any]], generate: bool) -> str:
            rendered = self.template.render(
                messages, tools=fitted.tools, add_generation_prompt=generate, variables=variables
            )
            return fitted.completed(rendered)

        if continue_final and "tool_calls" not in fitted.messages[-1]:
            return render_open(render, fitted.messages, fitted.ends_in_filler)
        generate = add_generation_prompt or continue_final
        return render(fitted.closed() if generate else fitted.messages, generate)

    def read_back(self, prompt: str) -> list[Message] | None:
        """The messages that render as exactly this prompt. An open prefill is a final assistant message."""
        prompt = self._without_bos(prompt)
        for messages in self._current_splitter().readings(prompt):
            final = messages[-1]
            is_closed = final.role == "assistant" and any(stop in final.content for stop in self.end_of_turn)
            if not is_closed and self._render_unchanged(messages) == prompt:
                return messages
        return None

    def _render_tools(self, tools: list[Tool]) -> str | None:
        try:
            return self.render(values.fit(chat("u"), tools, PlainNotation(), self._tooled))
        except ApiError as error:
            if error.code == OVER_BUDGET:
                raise
            return None

    def _current_splitter(self) -> Splitter:
        today = date.today() if self._is_dated else None
        if self._splitter is None or self._splitter[0] != today:
            self._splitter = (today, Splitter(self._render_unchanged))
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
