"""The policy's decisions about one generation, independent of any server's API."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from chatshim.errors import ApiError
from chatshim.grammar import Compiled
from chatshim.parsers import ReasoningState, ReplyFormat
from chatshim.parsers.stream import StreamConfig
from chatshim.request import Change, Message, Request, Tool, ToolCall

IMAGE_MARKER = "<__media__>"


class TextPrompt(Struct):
    """Exactly what the model is to see, its BOS included.

    Each piece is tokenized alone. There are several only where a marker in a client's text was cut.
    """

    pieces: list[str]
    added_bos: bool = False
    """The policy added the BOS, so a server's tokenizer may be left to add it instead."""
    images: tuple[str, ...] = ()
    """In base64, one for each `IMAGE_MARKER` in the text. A prompt with images has a single piece."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def extended(self, markup: str) -> "TextPrompt":
        return replace(self, pieces=[*self.pieces[:-1], self.pieces[-1] + markup])


class TokenPrompt(Struct):
    ids: list[int]


class ServerChat(Struct):
    """A chat for the server to render."""

    messages: list[Message]
    tools: list[Tool]
    variables: dict[str, Any]
    continue_final: bool
    add_generation_prompt: bool
    add_bos: bool


Prompt = TextPrompt | TokenPrompt


class ParserConfig(Struct):
    """How to tell reasoning and tool calls from the answer."""

    format: ReplyFormat
    thinking: ReasoningState
    tools: list[Tool]
    continued: bool = False
    """The prompt ends inside the model's own text."""


class OutputConstraints(Struct):
    """What a reply must be, and the grammars that lead the model there."""

    answer: Compiled | None
    calls: dict[str, Compiled]
    """By tool name, the schema of the arguments."""
    strict: frozenset[str]
    """The tools whose failed calls are never delivered."""
    call_required: bool
    relaxed: tuple[str, ...]
    """The parts of the schemas that the grammar lacks, and that only validation enforces."""
    is_answer_relaxed: bool
    """Whether some of `relaxed` is in the answer's schema, and not only in those of calls."""
    grammars: dict[ReasoningState, str]
    """The server's grammar for each state of reasoning that a prompt can end in. It may be empty."""
    bare_grammar: str | None
    """The grammar of the answer alone, for a reply that is not parsed in the model's format."""

    @property
    def weight(self) -> int:
        held = [*self.calls.values(), *filter(None, [self.answer])]
        return sum(map(len, {*self.grammars.values(), self.bare_grammar or ""})) + sum(c.weight for c in held)

    @property
    def is_optional(self) -> bool:
        """Whether it comes from `constrain_calls` alone, and so must cost the request nothing else."""
        return not (self.binds_all or self.strict)

    @property
    def binds_all(self) -> bool:
        """Whether the reply has no free text, apart from its reasoning."""
        return self.call_required or self.answer is not None


class ValidationFailure(Struct):
    """How a reply broke its constraints."""

    problem: str
    text: str
    call: ToolCall | None = None
    tolerated: bool = False
    """Clients repair or refuse a call that is not strict themselves, so it may be delivered."""
    in_calls: bool = False
    """Only the calls need to be generated again. The reasoning and prose before them stand."""

    def error(self) -> ApiError:
        message = f"The model's reply failed validation: {self.problem}"
        return ApiError(422, message, code="json_validation_failed", details={"failed_generation": self.text})


class ReasoningBudget(Struct):
    """A limit on reasoning that chatshim enforces, by cutting the generation and closing the reasoning."""

    tokens: int
    message: str = ""
    """Text that is added to the reasoning where it is cut."""
    closings: int = 2
    """How many more times the reasoning may be closed. A model that keeps reopening it ends in `length`."""


class Plan(Struct):
    """Everything that is needed to send one generation and to parse its reply."""

    request: Request
    """The request for a single prompt, with only the fields that the server is to get."""
    prompt: Prompt | ServerChat
    changes: list[Change]
    stops: tuple[str, ...] = ()
    answer_stops: tuple[str, ...] = ()
    """Stop strings that count only after the reasoning, and so are never given to the server."""
    strip_suffixes: tuple[str, ...] = ()
    """Markers that are removed from the end of the reply. They take the place of `stops`."""
    preserved_tokens: frozenset[str] = frozenset()
    """The special tokens that the server must not hide from the output."""
    parser_config: ParserConfig | None = None
    constraints: OutputConstraints | None = None
    grammar: str | None = None
    echo: str | list[int] | None = None
    budget: ReasoningBudget | None = None

    def stream_config(self) -> StreamConfig:
        """Returns the settings for parsing one generation of this plan."""
        parser = None
        if config := self.parser_config:
            constrained = bool(self.constraints and self.constraints.answer)
            parser = config.format.parser(
                config.thinking, config.tools, constrained=constrained, continued=config.continued
            )
        return StreamConfig(
            request=self.request,
            parser=parser,
            parses_calls=bool(config and config.tools),
            is_validated=self.constraints is not None,
            stops=self.stops,
            answer_stops=self.answer_stops,
            strip_suffixes=self.strip_suffixes,
            may_reason=self.may_reason,
            budget=self.budget.tokens if self.budget else None,
            budget_message=self.budget.message if self.budget else "",
            wants_prompt_logprobs=self.wants_prompt_logprobs,
        )

    @property
    def may_reason(self) -> bool:
        """Whether the reply may start with reasoning, whose tokens must be counted."""
        return isinstance(self.prompt, ServerChat) or bool(
            self.parser_config and self.parser_config.format.reasoning_format
        )

    @property
    def is_cut_by_parser(self) -> bool:
        """Whether chatshim may end the generation because of what its parser has read."""
        return bool(self.budget or self.answer_stops)

    @property
    def needs_running_usage(self) -> bool:
        """Whether the usage is needed before the server's last event, which a cut stream never reaches."""
        return self.is_cut_by_parser or self.request.reports_prompt_first

    @property
    def is_live(self) -> bool:
        """Whether the reply streams as it comes. One that may well have to be taken back is held."""
        return self.request.stream and not (self.constraints and self.constraints.is_answer_relaxed)

    @property
    def lacks_call_grammar(self) -> bool:
        """Whether `constrain_calls` rests on validation here, with a grammar only for a second attempt."""
        return bool(self.constraints and self.constraints.is_optional and not self.grammar)

    @property
    def holds_calls(self) -> bool:
        """Whether a live reply is held from its first call on, since calls may have to be taken back."""
        return bool(self.constraints and self.constraints.relaxed) or self.lacks_call_grammar

    @property
    def watches_stops(self) -> bool:
        """Whether chatshim must see a client's stop string itself, to keep it or to tell it from an end."""
        request = self.request
        is_prefill = bool(request.messages and request.messages[-1].role == "assistant")
        return request.include_stop or request.names_stop or request.logprobs is not None or is_prefill

    @property
    def wants_prompt_logprobs(self) -> bool:
        return self.echo is not None and self.request.logprobs is not None and not self.request.messages
