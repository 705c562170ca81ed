"""From a server's text to the events of a reply: stops, reasoning, tool calls and validation."""

from chatshim.parsers.stream.holding import CallHold, split_at_calls
from chatshim.parsers.stream.output import Output
from chatshim.parsers.stream.reasoning import InlineReasoning
from chatshim.parsers.stream.validation import validate_reply

__all__ = ["CallHold", "InlineReasoning", "Output", "split_at_calls", "validate_reply"]
