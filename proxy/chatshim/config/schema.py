"""The configuration's keys, types and defaults."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

MIB = 1024 * 1024


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class JsonPolicy(Section):
    retries: int = Field(default=2, ge=0, le=10)
    """New attempts after a reply that fails validation."""
    describe: bool = True
    """Show the schema to the model, in the last user turn."""
    extra_keys: bool = False
    """Let the model write keys that a schema allows but does not declare."""


class ModelConfig(Section):
    upstream: list[str]
    """The server's URL, or a list of replicas."""
    backend: Literal["auto", "llama.cpp", "vllm", "tgi"] = "auto"
    upstream_model: str | None = None
    upstream_api_key: str | None = None
    aliases: list[str] = []
    template: str = "auto"
    template_vars: dict[str, Any] = {}
    bos_token: str | None = None
    eos_token: str | None = None
    chats_as: Literal["auto", "completion", "chat"] = "auto"
    prompts_as: Literal["completion", "chat"] = "completion"
    bos: Literal["auto", "template", "always", "never"] = "auto"
    empty_prompt: Literal["bos", "reject"] = "bos"
    control_tokens: Literal["literal", "parse", "reject"] = "literal"
    fim_format: str | None = None
    """How to fill in the middle: a prompt that holds `{prefix}` and `{suffix}`."""
    json_policy: JsonPolicy = Field(default=JsonPolicy(), alias="json")
    tool_format: str = "auto"
    reasoning_format: str = "auto"
    defaults: dict[str, Any] = {}


class Limits(Section):
    body_bytes: int = Field(default=64 * MIB, gt=0)
    """A request's body, after decompression. Relayed uploads that are not JSON are streamed, at any size."""
    nesting: int = Field(default=128, gt=0, le=256)
    """Depth of arrays and objects in a request."""
    choices: int = Field(default=1024, gt=0)
    """`n` times the number of prompts."""
    event_bytes: int = Field(default=64 * MIB, gt=0)
    """One event, or one whole reply, from a server."""
    in_flight: int = Field(default=10_000, gt=0)
    """Requests open at once, per worker. More get a 429."""
    request_seconds: float = Field(default=60, gt=0)
    """Time for a client to send its request."""
    connect_seconds: float = Field(default=5, gt=0)
    """Time to connect to a server."""
    idle_seconds: float = Field(default=3600, gt=0)
    """Silence from a server, before its first byte or between two. A healthy stream has no total limit."""
    ping_seconds: float = Field(default=15, gt=0)
    """Silence in a stream after which a comment is sent to the client."""
    health_seconds: float = Field(default=2, gt=0)
    """Time between health checks of a server."""
    drain_seconds: float = Field(default=300, ge=0)
    """Time that open requests get to finish after SIGTERM."""


class Config(Section):
    listen: str = "127.0.0.1:8090"
    workers: int = Field(default=1, gt=0)
    api_keys: list[str] = []
    log_format: Literal["text", "json"] = "text"
    limits: Limits = Limits()
    models: dict[str, ModelConfig]
