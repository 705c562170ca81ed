"""Ollama."""

from chatshim.backends.ollama.backend import Ollama

__all__ = ["Ollama"]
