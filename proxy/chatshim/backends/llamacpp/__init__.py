"""llama.cpp's server."""

from chatshim.backends.llamacpp.backend import LlamaCpp

__all__ = ["LlamaCpp"]
