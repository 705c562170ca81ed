"""vLLM's OpenAI-style server."""

from chatshim.backends.vllm.backend import Vllm

__all__ = ["Vllm"]
