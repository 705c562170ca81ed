"""Writes errors in Anthropic's envelope."""

from chatshim.api.body import Json
from chatshim.errors import ApiError

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def error_envelope(error: ApiError) -> Json:
    """Returns the body of an error's reply, which is also the data of a stream's `error` event."""
    kind = _TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    message = _overflow_message(error) if error.code == "context_length_exceeded" else error.message
    return {"type": "error", "error": {**error.envelope()["error"], "type": kind, "message": message}}


def _overflow_message(error: ApiError) -> str:
    """Words an overflow exactly as Anthropic does, since agents compact their history when they see that."""
    tokens, context = error.details.get("n_prompt_tokens"), error.details.get("n_ctx")
    if isinstance(tokens, int) and isinstance(context, int) and tokens >= context:
        # A prompt that fills the context leaves no room for a reply.
        return f"prompt is too long: {tokens} tokens > {min(context, tokens - 1)} maximum"
    return f"prompt is too long: {error.message}"
