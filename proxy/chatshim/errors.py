"""The two kinds of failure that people see: one answers a request, the other stops a start."""

from collections.abc import Mapping
from typing import Any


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
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.details = details or {}
        self.headers = headers or {}

    def envelope(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _KINDS.get(self.status, "invalid_request_error")
        error = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return {"error": {**error, **self.details}}


_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class BadRequest(ApiError):
    """A request that no retry can mend. `param` names the field at fault."""

    def __init__(
        self,
        message: str,
        param: str | None = None,
        code: str | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(400, message, code=code, param=param, details=details)


class ConfigError(Exception):
    """A fault in what the operator set up. The message says where it is and what to do."""
