"""`/v1/responses`."""

from chatshim.api.responses.codec import ResponsesCodec
from chatshim.api.responses.history import Past, recall, refers_back, stored_response

__all__ = ["Past", "ResponsesCodec", "recall", "refers_back", "stored_response"]
