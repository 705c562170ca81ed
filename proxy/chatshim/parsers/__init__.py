"""The syntax in which models write reasoning, answers and tool calls.

`syntax` describes it as data, and `families` lists the known ones. From that data, `output_parser` reads
replies, `call_writer` writes calls and `grammars` constrains them. Other packages use a `ReplyFormat`.
"""

from chatshim.parsers.detection.detect import REASONING_FORMATS, TOOL_FORMATS, detect_format
from chatshim.parsers.detection.reasoning_switches import SWITCH_VARIABLES
from chatshim.parsers.reply_format import ReplyFormat
from chatshim.parsers.syntax import ReasoningState

__all__ = [
    "REASONING_FORMATS",
    "SWITCH_VARIABLES",
    "TOOL_FORMATS",
    "ReasoningState",
    "ReplyFormat",
    "detect_format",
]
