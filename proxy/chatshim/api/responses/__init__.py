"""The codec for `/v1/responses`: its input items, tools, output items and stored history."""

from chatshim.api.responses.codec import ResponsesCodec
from chatshim.api.responses.history import StoredHistory, recall, refers_back, stored_response

__all__ = ["ResponsesCodec", "StoredHistory", "recall", "refers_back", "stored_response"]
