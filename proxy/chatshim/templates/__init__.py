"""Loads, renders and probes chat templates, and fits chats to what each one accepts."""

from chatshim.templates.chat_format import ChatFormat
from chatshim.templates.loading import BUILT_IN, NoTemplate, TemplateFiles, load_template
from chatshim.templates.probing.steps import check_renders
from chatshim.templates.rendering.template import Template

__all__ = [
    "BUILT_IN",
    "ChatFormat",
    "NoTemplate",
    "Template",
    "TemplateFiles",
    "check_renders",
    "load_template",
]
