"""The path that every generation takes.

`generation` plans a request, sends it and parses the reply. `retries` wraps that, to replace a reply that
fails `validation`. `fan_out` wraps both, for a request with several prompts or choices.
"""

from chatshim.pipeline.fan_out import prepare, run
from chatshim.pipeline.generation import RequestContext, Send

__all__ = ["RequestContext", "Send", "prepare", "run"]
