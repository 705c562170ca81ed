"""What the operator set up: read from YAML or made for a bare URL, and checked."""

from chatshim.config.editor import editor_schema
from chatshim.config.faults import ConfigIssue, suggestion
from chatshim.config.loading import ANY_MODEL, config_files, config_for_url, load_config, overridden
from chatshim.config.schema import Config, Limits, ModelConfig
from chatshim.config.values import MEMORY, split_address

__all__ = [
    "ANY_MODEL",
    "MEMORY",
    "Config",
    "ConfigIssue",
    "Limits",
    "ModelConfig",
    "config_files",
    "config_for_url",
    "editor_schema",
    "load_config",
    "overridden",
    "split_address",
    "suggestion",
]
