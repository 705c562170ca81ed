"""The codec for `/v1/responses`: its input items, tools, output items and stored history."""

from chatshim.api.responses.codec import ResponsesCodec
from chatshim.api.responses.history import StoredHistory, recall, refers_back, stored_response
from chatshim.api.responses.input_items import input_items_page

__all__ = ["ResponsesCodec", "StoredHistory", "input_items_page", "recall", "refers_back", "stored_response"]
