"""A client's request, independent of the API in which it came."""

from typing import Any, Literal

from msgspec import Struct

Role = Literal["system", "developer", "user", "assistant", "tool"]
Continuation = bool | Literal["content", "reasoning_content"]
"""Whether to continue a final assistant turn. llama.cpp's clients may name the part that goes on."""


class Change(Struct, frozen=True, omit_defaults=True):
    """One thing that a rule did to a request. `detail` never holds the client's message text."""

    rule: str
    detail: str
    ignored: str | None = None
    """The name of the field or tool that the rule ignored, for the log."""

    @classmethod
    def no_effect(cls, field: str, reason: str) -> "Change":
        """Records that a request field was accepted but ignored."""
        return cls("no-effect", f"'{field}' has no effect: {reason}.", field)


class ToolCall(Struct):
    id: str
    name: str
    arguments: str
    """As the client sent them: usually a JSON object's text, but possibly empty or malformed."""


class Message(Struct):
    role: Role
    content: str = ""
    """All of the message's text; text parts are joined by newlines."""
    name: str | None = None
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    parts: tuple[dict[str, Any], ...] = ()
    """Only where the message holds an image or a sound: all its parts in order, in OpenAI's chat form."""
    extra: dict[str, Any] | None = None
    """Keys that chatshim does not own, for the template or the server's chat route."""


class Tool(Struct, omit_defaults=True):
    function: dict[str, Any]
    """OpenAI's function object, keys in the client's order, since templates print it."""
    is_custom: bool = False
    """The client takes its one argument, `input`, as free text."""
    input_grammar: "Constraint | None" = None
    """What a custom tool's input must fit."""

    @property
    def name(self) -> str:
        name: str = self.function["name"]
        return name

    @property
    def parameters(self) -> dict[str, Any]:
        return self.function.get("parameters") or {"type": "object", "properties": {}}

    @property
    def strict(self) -> bool:
        return bool(self.function.get("strict") or self.input_grammar)


class Constraint(Struct):
    """A format that the answer must have."""

    kind: Literal["json", "regex", "choice", "gbnf", "lark"]
    value: Any
    """A JSON Schema, a pattern, a list of strings or a grammar's text."""
    param: str
    """The field that it came from, for errors."""
    description: str = ""
    """What the format is for, in the client's words."""

    @property
    def can_be_checked(self) -> bool:
        """Whether chatshim can validate it. A client's own grammar needs a server that enforces it."""
        return self.kind not in ("gbnf", "lark")


class Request(Struct):
    """A chat if it has `messages`, else a batch of raw `prompts`."""

    model: str = ""
    upstream_model: str | None = None
    """The name to ask for on a server that does not list what it serves, as TGI does not its adapters."""
    messages: list[Message] | None = None
    prompts: list[str | list[int]] = []
    trusted: bool = False
    """The messages were read back from a raw prompt, so their markers are the client's own template."""
    suffix: str | None = None
    echo: bool = False
    add_special_tokens: bool = True
    skip_special_tokens: bool = True

    tools: list[Tool] = []
    tool_choice: Literal["none", "auto", "required"] = "auto"
    forced_tool: str | None = None
    """With `tool_choice` required: the one tool that must be called."""
    parallel_tool_calls: bool = True
    constraint: Constraint | None = None

    continue_final_message: Continuation | None = None
    add_generation_prompt: bool | None = None
    template_vars: dict[str, Any] = {}
    reasoning_effort: str | None = None
    enable_thinking: bool | None = None
    reasoning_budget: int | None = None
    """The most tokens of reasoning."""
    reasoning_budget_message: str = ""
    """Text that ends reasoning which has used up its budget."""
    include_reasoning: bool = True

    n: int = 1
    max_tokens: int | None = None
    stop: list[str] = []
    include_stop: bool = False
    names_stop: bool = False
    """The reply says which stop string ended it."""
    logprobs: int | None = None
    """How many alternatives to list beside each token's logprob, or None for no logprobs."""
    sampling: dict[str, Any] = {}
    """Checked sampling fields under OpenAI's and vLLM's names; those not set are absent."""
    stream: bool = False
    reports_prompt_first: bool = False
    """The stream starts with the number of tokens in the prompt."""
    may_store: bool = True
    """False if the client forbids keeping anything of the reply."""

    extra: dict[str, Any] = {}
    """Fields that are only forwarded."""
    changes: list[Change] = []
    """What decoding already did, such as dropping a hint that has no effect."""

    @property
    def choices(self) -> int:
        return self.n * max(len(self.prompts), 1)

    @property
    def may_call_several(self) -> bool:
        return self.parallel_tool_calls and self.forced_tool is None
