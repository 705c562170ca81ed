"""Chat templates: loading, rendering, and fitting messages to what each one can take."""

from chatshim.templates.capabilities import ToolNotation
from chatshim.templates.chat_format import ChatFormat
from chatshim.templates.fitting.values import Fitted
from chatshim.templates.loading import BUILT_IN, NoTemplate, TemplateFiles, load_template
from chatshim.templates.probing.probe import check_renders
from chatshim.templates.rendering.template import Template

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
