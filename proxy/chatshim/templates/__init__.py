"""Chat templates: loading, rendering, and fitting messages to what each one can take."""

from chatshim.templates.chat_format import ChatFormat
from chatshim.templates.loading import BUILT_IN, NoTemplate, TemplateFiles, load_template
from chatshim.templates.probe import check_renders
from chatshim.templates.shapes import Fitted
from chatshim.templates.template import Template
from chatshim.templates.traits import ToolNotation

__all__ = [
    "BUILT_IN",
    "ChatFormat",
    "Fitted",
    "NoTemplate",
    "Template",
    "TemplateFiles",
    "ToolNotation",
    "check_renders",
    "load_template",
]
