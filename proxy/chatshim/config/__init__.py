"""The operator's settings: their schema, reading them from YAML or a bare URL, and reporting mistakes."""

from chatshim.config.editor import editor_schema
from chatshim.config.issues import ConfigIssue, suggestion
from chatshim.config.loading import (
    config_files,
    config_for_url,
    config_without_server,
    load_config,
    overridden,
)
from chatshim.config.schema import Config, Limits, ModelConfig, NamedKey
from chatshim.config.values import ANY_MODEL, MEMORY, join_address, split_address

__all__ = [
    "ANY_MODEL",
    "MEMORY",
    "Config",
    "ConfigIssue",
    "Limits",
    "ModelConfig",
    "NamedKey",
    "config_files",
    "config_for_url",
    "config_without_server",
    "editor_schema",
    "join_address",
    "load_config",
    "overridden",
    "split_address",
    "suggestion",
]
