"""From a server's text to the events of a reply: stops, reasoning, tool calls and validation."""

from chatshim.output.holding import CallHold, split_at_calls
from chatshim.output.reasoning import InlineReasoning
from chatshim.output.stream import Output
from chatshim.output.validation import find_fault

__all__ = ["CallHold", "InlineReasoning", "Output", "find_fault", "split_at_calls"]
