"""The ways in which a server fails, as the client is told of them."""

import aiohttp

from chatshim.errors import ApiError

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)


class UpstreamFault(ApiError):
    """The server failed, rather than refused, so another replica may do better."""


def garbled(what: str) -> UpstreamFault:
    return UpstreamFault(502, f"The model server's reply {what}.", code="upstream_error")


def network_fault(error: Exception) -> UpstreamFault:
    if isinstance(error, (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)):
        reason = getattr(error, "strerror", None) or "timed out"
        reason = "connection refused" if "Connect call failed" in reason else reason
        return UpstreamFault(
            503, f"The model server cannot be reached ({reason}).", code="upstream_unavailable"
        )
    if isinstance(error, TimeoutError):
        return UpstreamFault(504, "The model server has been silent for too long.", code="upstream_timeout")
    return garbled("broke off, or is not valid HTTP")
