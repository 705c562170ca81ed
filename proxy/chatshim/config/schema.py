"""The configuration's keys, types and defaults. Their docstrings are the manual's reference."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    model_validator,
)

from chatshim.config.values import (
    ANY_MODEL,
    Address,
    ApiKey,
    Bytes,
    FimFormat,
    Name,
    OneOrMore,
    Replicas,
    RequestDefaults,
    RequestOverrides,
    StoreSpec,
    TemplateSpec,
    listed,
)

MIB = 1024 * 1024


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
    restrictions: ClassVar[frozenset[str]] = frozenset()
    """The keys that need a value if they are written, since their default would allow everything."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, keys: object) -> object:
        """Drops keys with no value, so that they keep their defaults."""
        if not isinstance(keys, dict):
            return keys
        optional = set(cls.names()) - cls.restrictions
        return {key: value for key, value in keys.items() if value is not None or key not in optional}

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]


class JsonPolicy(Section):
    retries: int = Field(default=2, ge=0, le=10)
    """New attempts after a reply that fails validation."""
    describe: bool = True
    """Show the schema to the model, in the last user turn."""
    extra_keys: bool = False
    """Let the model write keys that a schema allows but does not declare."""


class ModelConfig(Section):
    upstream: Replicas
    """The server's URL, or a list of replicas. A final `/` or `/v1` is ignored; a path prefix is kept."""
    backend: Literal[
        "auto", "llama.cpp", "vllm", "tgi", "ollama", "llama-cpp-python", "llama-swap", "openai"
    ] = "auto"
    """The kind of server. `auto` asks it, and takes one that it does not know as `openai`."""
    upstream_model: Name | None = None
    """The server's name for the model. Found when it serves only one."""
    upstream_api_key: ApiKey | None = Field(default=None, repr=False)
    """The server's key. Without `api_keys`, clients must present this key too."""
    aliases: OneOrMore[Name] = []
    """Other names that reach this model. `*` stands for any text, and `"*"` alone matches last."""
    template: TemplateSpec = "auto"
    """The chat template. `auto` is the server's, else the Hub's for the model that it names. Or a built-in
    name; a `.jinja`, `.gguf` or `tokenizer_config.json` file; a model folder; or `hf:ORG/REPO[@REV]`."""
    template_vars: dict[str, Any] = {}
    """Variables for the template. A request's `chat_template_kwargs` override them."""
    bos_token: str | None = None
    """The text of the token that begins a sequence. Discovered when not set."""
    eos_token: str | None = None
    """The text of the token that ends a sequence. Discovered when not set."""
    chats_as: Literal["auto", "completion", "chat"] = "auto"
    """`completion` renders a chat here and sends a raw completion. `chat` uses the server's chat route.
    `auto` is `completion`, except for some media, or a template that cannot be had or confirmed."""
    prompts_as: Literal["completion", "chat"] = "completion"
    """`completion` continues a string as it stands. `chat` makes it a user turn, which follows `chats_as`."""
    bos: Literal["auto", "template", "always", "never"] = "auto"
    """The leading BOS token. `auto` gives one if the text writes it or the tokenizer adds it, and never two.
    `template` gives only what the text holds."""
    empty_prompt: Literal["bos", "reject"] = "bos"
    """`bos` starts a new document from an empty prompt. `reject` answers 400."""
    control_tokens: Literal["literal", "parse", "reject"] = "literal"
    """A control token spelled in a message stays text (`literal`), acts as the token (`parse`), or is a 400
    (`reject`)."""
    fim_format: FimFormat | None = None
    """How to fill in the middle: a prompt that holds `{prefix}` and `{suffix}`."""
    json_policy: JsonPolicy = Field(default=JsonPolicy(), alias="json")
    """How JSON replies are asked for and retried."""
    tool_format: str = "auto"
    """How the model writes tool calls. `auto` learns it from the template."""
    constrain_calls: bool = True
    """Hold calls to the tools' names and schemas under `tool_choice: auto` too. Text stays free."""
    reasoning_format: str = "auto"
    """How the model marks its reasoning. `auto` learns it from the template."""
    reasoning_field: Literal["both", "reasoning", "reasoning_content"] = "both"
    """The key under which a chat's reasoning is returned. Some clients show it twice if they get both."""
    remember_reasoning: bool = True
    """Give a tool call its reasoning back when a client returns the call unchanged, but without it."""
    prewarm: Literal["auto"] | bool = "auto"
    """After a final answer, have the server read the start of the next prompt. `auto` does so on an idle
    llama.cpp."""
    defaults: RequestDefaults = {}
    """Request fields used when the client sends none, such as `temperature`. Mappings are merged."""
    overrides: RequestOverrides = {}
    """Request fields that win over the client's, however it spells them."""
    max_output_tokens: int | None = Field(default=None, gt=0, lt=2**31)
    """The most tokens that a reply may have. A client may ask for fewer."""
    system_prompt: str | None = None
    """Text that goes before a chat's own system message."""
    fallback: OneOrMore[Name] = []
    """Other models, tried in order when this one is down or overloaded, or the prompt does not fit it."""

    _template_files: Any = None

    @property
    def template_files(self) -> Any:
        """What `template` held when this config was checked, or None if it has not been read.

        Probes use it in place of the disk, where a later and rejected edit may lie.
        """
        return self._template_files

    def keep_template_files(self, files: object) -> None:
        self._template_files = files


class Limits(Section):
    body_bytes: Bytes = 64 * MIB
    """A request's body, after decompression. Relayed uploads that are not JSON are streamed, at any size."""
    nesting: int = Field(default=128, gt=0, le=256)
    """Depth of arrays and objects in a request."""
    choices: int = Field(default=1024, gt=0)
    """`n` times the number of prompts."""
    event_bytes: Bytes = 64 * MIB
    """One event, or one whole reply, from a server."""
    in_flight: int = Field(default=10_000, gt=0)
    """Requests open at once, per worker. More get a 429."""
    request_seconds: float = Field(default=60, gt=0)
    """Time for a client to send its request."""
    send_seconds: float = Field(default=60, gt=0)
    """Time for which a client may read nothing of a reply that is waiting. It is then disconnected."""
    connect_seconds: float = Field(default=5, gt=0)
    """Time to connect to a server."""
    idle_seconds: float = Field(default=3600, gt=0)
    """Silence from a server, before its first byte or between two. A healthy stream has no total limit."""
    ping_seconds: float = Field(default=15, gt=0)
    """Silence in a stream after which a comment is sent to the client."""
    first_ping_seconds: float | None = Field(default=None, gt=0)
    """Ping after this long even before the server's first event. A later refusal is then an error event."""
    health_seconds: float = Field(default=2, gt=0)
    """Time between health checks of a server."""
    drain_seconds: float = Field(default=300, ge=0)
    """Time that open requests get to finish after SIGTERM."""
    store_bytes: Bytes = 256 * MIB
    """All stored responses together. Past it, the key that holds the most loses its least recently used."""
    store_seconds: float = Field(default=21_600, gt=0)
    """Time for which a stored reply is kept after its last use."""
    reasoning_bytes: Bytes = 32 * MIB
    """What `remember_reasoning` keeps, in each worker and in Redis. The least recently used goes first."""


class NamedKey(Section):
    restrictions = frozenset({"models"})

    name: Name
    """Who holds the key, for the log and the metrics."""
    key: ApiKey = Field(repr=False)
    """What the client presents."""
    models: Annotated[OneOrMore[Name], Field(min_length=1)] = [ANY_MODEL]
    """The only models that the key can use and see. `*` is all of them."""
    in_flight: int | None = Field(default=None, gt=0)
    """Requests that the key may have open at once, per worker. More get a 429."""
    admin: bool = False
    """Also open the status, the metrics, and the servers' routes for anything but inference."""


def _plain_or_named(entry: object) -> "str | NamedKey":
    """Validates an entry of `api_keys` as the one kind that it can be, so that a mistake has one message."""
    if isinstance(entry, dict) and entry.keys().isdisjoint(NamedKey.names()):
        raise ValueError("write a named key like {name: NAME, key: KEY}.")
    is_named = isinstance(entry, (dict, NamedKey))
    return NamedKey.model_validate(entry) if is_named else TypeAdapter(ApiKey).validate_python(entry)


class Config(Section):
    restrictions = frozenset({"api_keys"})

    listen: Address = "127.0.0.1:8090"
    """`HOST:PORT` to listen on. A port alone is on loopback, and port 0 is any free one."""
    workers: int = Field(default=1, gt=0, le=256)
    """Processes that serve the port. One can keep one core busy."""
    api_keys: Annotated[
        list[Annotated[str | NamedKey, PlainValidator(_plain_or_named)]],
        BeforeValidator(listed, json_schema_input_type=str | list[str | NamedKey]),
    ] = Field(default=[], repr=False)
    """Keys, one of which clients must present on every route but health, ready and the static page. A plain
    key opens everything. A named one, `{name: NAME, key: KEY}`, has the limits below."""
    log_format: Literal["text", "json"] = "text"
    """The form of the log, which goes to standard error."""
    record: int = Field(default=0, ge=0)
    """How many recent requests to keep in memory, with their prompts and replies, for the inspector."""
    store: StoreSpec | None = Field(default=None, repr=False)
    """Where responses are stored. Unset, it is SQLite in the user's state folder. Or an SQLite file's path;
    `memory`, for one worker; or a `redis://` URL, which several machines can share."""
    limits: Limits = Limits()
    """Bounds on sizes, counts and waits."""
    models: dict[Name, ModelConfig] = Field(min_length=1)
    """The models, each under the name that clients use for it."""

    @property
    def client_keys(self) -> list[str]:
        """The keys that clients may present: `api_keys`, or else the keys of the models' servers."""
        own = [entry if isinstance(entry, str) else entry.key for entry in self.api_keys]
        return own or [key for model in self.models.values() if (key := model.upstream_api_key)]

    @property
    def is_locked(self) -> bool:
        """Whether every model needs a key."""
        return bool(self.api_keys) or all(model.upstream_api_key for model in self.models.values())
