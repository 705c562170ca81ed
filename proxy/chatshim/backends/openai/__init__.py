"""Any OpenAI-compatible server, and the base of the adapters that know a little more about one."""

from chatshim.backends.openai.backend import OpenAi

__all__ = ["OpenAi"]
