"""How models write tool calls and reasoning: detecting it, reading it, writing it and constraining it."""

from chatshim.parsers.detection.detect import REASONING_FORMATS, TOOL_FORMATS, detect_format
from chatshim.parsers.output_parser import OutputParser
from chatshim.parsers.reply_format import ReplyFormat
from chatshim.parsers.syntax import ReasoningState

__all__ = [
    "REASONING_FORMATS",
    "TOOL_FORMATS",
    "OutputParser",
    "ReasoningState",
    "ReplyFormat",
    "detect_format",
]
