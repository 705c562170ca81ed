"""The list of all adapters. A new kind of server is added here."""

from chatshim.backends.base import Backend
from chatshim.backends.http.client import Json
from chatshim.backends.llama_cpp_python import LlamaCppPython
from chatshim.backends.llama_swap import LlamaSwap
from chatshim.backends.llamacpp import LlamaCpp
from chatshim.backends.model_list import find_entry, list_models
from chatshim.backends.ollama import Ollama
from chatshim.backends.openai import OpenAi
from chatshim.backends.tgi import Tgi
from chatshim.backends.vllm import Vllm

BACKENDS: dict[str, type[Backend]] = {
    kind.capabilities.name: kind for kind in (LlamaCpp, Vllm, Tgi, Ollama, LlamaCppPython, LlamaSwap, OpenAi)
}
"""In the order in which they are tried. The last recognises any server."""


def detect_backend(model_entry: Json) -> type[Backend]:
    """Returns the adapter for the server whose `/v1/models` holds this entry."""
    return next(kind for kind in BACKENDS.values() if kind.recognises(model_entry))


async def generating_backend(listed: Backend) -> Backend:
    """Returns the adapter for the server that runs a model: the one that lists it, or one behind that."""
    if (upstream := await listed.server_behind()) is None:
        return listed
    entries = await list_models(upstream)
    entry = find_entry(entries, listed.model) or entries[0]
    kind = detect_backend(entry)
    kind.configure(upstream)
    return kind(upstream, entry)
