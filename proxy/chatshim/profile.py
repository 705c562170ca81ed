"""What discovery learns about a model and its server. Every request is planned from this."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from chatshim.config import ModelConfig
from chatshim.errors import Problem
from chatshim.markers import Markers
from chatshim.parsers import ReplyFormat
from chatshim.templates import ChatFormat

ChatRouteBos = Literal["right", "on request", "wrong"]
ImageSupport = Literal["none", "chat route", "raw route"]


@dataclass(frozen=True)
class BackendCapabilities:
    """What a kind of server can do, as far as a plan depends on it."""

    name: str
    fields: frozenset[str]
    """The request fields, of those that some server ignores, that work on its raw route."""
    chat_fields: frozenset[str]
    """The request fields that work on its chat route."""
    grammar: Literal["gbnf", "regex", "json_schema", "schema_hint"] = "gbnf"
    """How it takes constraints. `schema_hint` is a JSON Schema that it may well ignore."""
    has_raw_route: bool = True
    """Whether a prompt is known to reach the model as it stands."""
    shows_chat_prompts: bool = True
    """Whether it can say which tokens its chat route makes of a chat."""
    takes_ids: bool = True
    prompt_logprobs: bool = False
    closes_turns: bool = False
    """Whether its chat route can answer a final assistant turn instead of continuing it."""
    adds_bos_on_request: bool = False
    """Whether its chat route can be told to let the tokenizer add BOS."""
    reports_idle: bool = False
    """Whether it can be asked if any client is using it."""
    templates_tools: bool = True
    """Whether its chat route leaves the listing of tools to the template."""
    hazards: tuple[str, ...] = ()
    """Texts that it acts on wherever they stand in a prompt, such as an image link that it would fetch."""
    harmless: tuple[str, ...] = ()
    """Longer forms of the hazards that fetch nothing, which a raw prompt may use."""

    @property
    def takes_only_schemas(self) -> bool:
        return self.grammar in ("json_schema", "schema_hint")


@dataclass
class ModelInfo:
    """What a server says of one model."""

    fingerprint: tuple[Any, ...]
    """Values that are equal on all replicas of the same model."""
    context: int | None
    slots: int = 8
    """How many requests it serves at once before one is better sent elsewhere."""
    template: str | None = None
    template_origin: str = "from the server"
    variants: dict[str, str] = field(default_factory=dict)
    templates_chats: bool = True
    """Whether it has a template for its own chat route, shown to us or not."""
    no_rendering: str | None = None
    """Why a chat that chatshim rendered would not reach the model as the right tokens."""
    hub_id: str | None = None
    bos: str | None = None
    eos: str | None = None
    added_before: list[int] = field(default_factory=list)
    added_after: list[int] = field(default_factory=list)
    """The tokens that its tokenizer puts round a text."""
    special_tokens: dict[str, int] = field(default_factory=dict)
    """The ids of the vocabulary's special tokens, and of the template's markers that are single tokens."""
    assumed_tokens: frozenset[str] = frozenset()
    """Texts that are guarded as special tokens because the vocabulary is unknown."""
    hidden_tokens: frozenset[str] = frozenset()
    """The markers of the model's replies that the server leaves out of its output."""
    default_system: str | None = None
    """The system message that the server's chat route gives a chat that has none."""
    grammar_gate: str | None = None
    """A marker before which the server holds every grammar back."""
    may_gate_at_answer: bool = False
    """Whether it may hold a grammar back until the header of Harmony's final channel has been written."""
    masks_special_tokens: bool = False
    """Whether its grammar engine lets the model write a special token only where Lark names its id."""
    budget_fields: tuple[str, ...] = ()
    """The request fields in which it takes a reasoning budget. Empty if it cannot enforce one."""
    continues_final_turn: bool = True
    """False if its operator has it answer a final assistant turn."""
    images: ImageSupport = "chat route"
    """The best route that takes images. It is `none` only if the model is known not to see."""
    warnings: list[str] = field(default_factory=list)

    def note_wrapping(self, wrapped: list[int], plain: list[int]) -> None:
        """Sets `added_before` and `added_after` from one text's ids with and without the added tokens."""
        start = wrapped.index(plain[0])
        self.added_before, self.added_after = wrapped[:start], wrapped[start + len(plain) :]


@dataclass(frozen=True)
class Infill:
    """How a model is prompted to fill in the middle of a text."""

    format: str
    """A prompt that holds `{prefix}` and `{suffix}`."""
    stops: tuple[str, ...]


@dataclass(frozen=True)
class Templating:
    """A model's template, and how the model writes its replies."""

    chat: ChatFormat
    reply: ReplyFormat
    variables: dict[str, Any]
    paths: tuple[Path, ...]


@dataclass(frozen=True, eq=False)
class Profile:
    """All that planning needs to know about one model on one server."""

    config: ModelConfig
    server: BackendCapabilities
    known_fields: frozenset[str]
    """The request fields that any kind of server reads, of those that others ignore."""
    model_info: ModelInfo
    templating: Templating | None
    template_lack: str | None
    """Why there is no templating although the server has a template."""
    chat_route: str | None
    """Why every chat takes the server's chat route, if it does."""
    chat_route_bos: ChatRouteBos
    """Whether that route gives the model the BOS that `bos` calls for."""
    bos: str | None
    eos: str | None
    adds_bos: bool
    all_tokens: frozenset[str]
    """The text of every special token."""
    special_tokens: Markers
    """The same tokens, compiled to be found in a text."""
    reply_tokens: frozenset[str]
    """The reasoning and tool-call markers that are special tokens."""
    hazards: Markers
    infill: Infill | None
    warnings: tuple[Problem, ...]
