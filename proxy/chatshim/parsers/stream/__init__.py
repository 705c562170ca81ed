"""Turns a server's chunks into the client's events: stop strings, reasoning, tool calls and their limits."""

from chatshim.parsers.stream.parser import StreamConfig, StreamParser
from chatshim.parsers.stream.reasoning import InlineReasoning

__all__ = ["InlineReasoning", "StreamConfig", "StreamParser"]
