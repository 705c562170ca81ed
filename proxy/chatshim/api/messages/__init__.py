"""The codec for Anthropic's `/v1/messages`: its content blocks, tools, stream and errors."""

from chatshim.api.messages.codec import MessagesCodec
from chatshim.api.messages.errors import error_envelope
from chatshim.api.messages.models import model_info, model_page
from chatshim.api.messages.request import is_messages_body

__all__ = ["MessagesCodec", "error_envelope", "is_messages_body", "model_info", "model_page"]
