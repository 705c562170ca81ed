"""The list of all adapters. A new kind of server is added here."""

from chatshim.backends.base import Backend
from chatshim.backends.http.client import Json
from chatshim.backends.llamacpp import LlamaCpp
from chatshim.backends.tgi import Tgi
from chatshim.backends.vllm import Vllm
from chatshim.errors import ConfigError

BACKENDS: dict[str, type[Backend]] = {kind.capabilities.name: kind for kind in (LlamaCpp, Vllm, Tgi)}


def detect_backend(model_entry: Json) -> type[Backend]:
    """Returns the adapter for the server whose `/v1/models` holds this entry."""
    for kind in BACKENDS.values():
        if kind.recognises(model_entry):
            return kind
    message = f"The server is none of {', '.join(BACKENDS)}. If it is one of them, set backend."
    raise ConfigError(message, hint="backend: llama.cpp  # or vllm, or tgi")
