"""The path that every generation takes.

`generation` plans a request, sends it and parses the reply. `retries` wraps that, to replace a reply that
fails `validation`. `fan_out` wraps both, for a request with several prompts or choices. `turn` wraps
them all, and keeps the server's cache of use between turns with `reasoning_memory` and `prewarming`.
"""

from chatshim.pipeline.fan_out import prepare
from chatshim.pipeline.generation import RequestContext, Send
from chatshim.pipeline.prewarming import Prewarmer
from chatshim.pipeline.reasoning_memory import ReasoningMemory
from chatshim.pipeline.turn import run

__all__ = ["Prewarmer", "ReasoningMemory", "RequestContext", "Send", "prepare", "run"]
