"""The errors that a client gets when a server or the network fails."""

import errno
import os
import socket

import aiohttp

from chatshim.errors import UPSTREAM_HINT, ApiError

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class UpstreamError(ApiError):
    """The server failed, rather than refused, so another replica may do better."""


class OutOfSockets(UpstreamError):
    """chatshim's own machine cannot open a connection, which says nothing about the server."""

    def __init__(self, number: int) -> None:
        message = f"chatshim cannot open a connection to the model server ({os.strerror(number)})."
        super().__init__(503, message, code="out_of_sockets", headers={"Retry-After": "1"})


def malformed_reply(what: str) -> UpstreamError:
    return UpstreamError(502, f"The model server's reply {what}.", code="upstream_error", hint=UPSTREAM_HINT)


def network_error(error: Exception) -> UpstreamError:
    if isinstance(error, aiohttp.ClientConnectorError) and (number := _exhaustion(error)):
        return OutOfSockets(number)
    if isinstance(error, (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)):
        reason = getattr(error, "strerror", None) or "timed out"
        reason = "connection refused" if "Connect call failed" in reason else reason
        message = f"The model server cannot be reached ({reason})."
        return UpstreamError(503, message, code="upstream_unavailable", hint=UPSTREAM_HINT)
    if isinstance(error, TimeoutError):
        return UpstreamError(504, "The model server has been silent for too long.", code="upstream_timeout")
    return malformed_reply("broke off, or is not valid HTTP")


def _exhaustion(error: OSError) -> int | None:
    """Returns the error number, if a connection failed because this machine has run out of something."""
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        # With no file to spare, glibc's resolver reports an unknown name.
        try:
            socket.socket().close()
        except OSError as cause:
            error = cause
    return error.errno if error.errno in _EXHAUSTED else None
