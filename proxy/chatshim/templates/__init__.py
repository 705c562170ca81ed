"""Chat templates: loading, rendering, and fitting messages to what each one can take."""

from chatshim.templates.template import Template

__all__ = ["Template"]
