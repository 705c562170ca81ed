"""The errors that people see: one kind answers a client's request, the other is for the operator.

Either may carry a `hint`: the line of config that fixes it, which `chatshim check` shows.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

UPSTREAM_HINT = "upstream: http://HOST:PORT  # where the server listens; or start it"
TEMPLATE_HINT = "template: hf:ORG/REPO  # or a file, or a built-in name"

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    """A failure that reaches the client, with the status that OpenAI's SDKs expect for it."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        details: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.details = details or {}
        self.headers = headers or {}
        self.hint = hint

    def envelope(self) -> dict[str, Any]:
        """Returns the body of the error's reply, in OpenAI's format."""
        default = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _ERROR_TYPES.get(self.status, default)
        error = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return {"error": {**error, **self.details}}


class BadRequest(ApiError):
    """A request that would fail again if it were retried. `param` names the field that is wrong."""

    def __init__(
        self,
        message: str,
        param: str | None = None,
        code: str | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(400, message, code=code, param=param, details=details)


class ConfigError(Exception):
    """A mistake in what the operator set up. The message says where it is and what to do."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class Problem(NamedTuple):
    """An error or a warning about a model, which is kept in order to be shown to the operator."""

    message: str
    hint: str | None = None
