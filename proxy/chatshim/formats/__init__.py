"""How models write tool calls and reasoning: detecting it, reading it, writing it and constraining it."""

from chatshim.formats.detect import REASONING_FORMATS, TOOL_FORMATS, detect_format
from chatshim.formats.reader import Reader
from chatshim.formats.reply import ReplyFormat
from chatshim.formats.syntax import Thinking

__all__ = ["REASONING_FORMATS", "TOOL_FORMATS", "Reader", "ReplyFormat", "Thinking", "detect_format"]
