"""`/v1/responses`."""

from chatshim.api.responses.codec import ResponsesCodec
from chatshim.api.responses.history import StoredHistory, recall, refers_back, stored_response

__all__ = ["ResponsesCodec", "StoredHistory", "recall", "refers_back", "stored_response"]
