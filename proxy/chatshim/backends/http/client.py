"""Sends requests to the model servers. Every network failure becomes an ApiError here."""

import time
from collections.abc import Awaitable
from contextlib import ExitStack
from typing import Any

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from chatshim.backends.http.body import Body
from chatshim.backends.http.errors import NETWORK_ERRORS, UpstreamError, malformed_reply, network_error
from chatshim.backends.http.turns import Turns
from chatshim.config import Limits

KEEP_ALIVE_SECONDS = 3
"""Under the 5 s after which vLLM closes an idle connection."""
CHECK_SECONDS = 10
KEY_HINT = 'upstream_api_key: "${UPSTREAM_KEY}"'

Json = dict[str, Any]

# A stream that is compressed on the way arrives in bursts.
_OWN_HEADERS = CIMultiDict({"Content-Type": "application/json", "Accept-Encoding": "identity"})


class StaleConnection(UpstreamError):
    """A pooled connection broke before any reply. The server may have closed it just as it was reused."""


class Transport:
    """The connections of one worker."""

    def __init__(self, limits: Limits) -> None:
        self.pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS))
        self.single_use = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        self.turns: dict[str, Turns] = {}
        """By URL, the queue of each server that takes one request at a time."""
        self.set_limits(limits)

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        self.timeout = aiohttp.ClientTimeout(
            total=None, sock_connect=limits.connect_seconds, sock_read=limits.idle_seconds
        )
        self.check_timeout = aiohttp.ClientTimeout(total=CHECK_SECONDS, sock_connect=limits.connect_seconds)

    async def close(self) -> None:
        await self.pooled.close()
        await self.single_use.close()


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    jar = aiohttp.DummyCookieJar()
    return aiohttp.ClientSession(connector=connector, cookie_jar=jar, middlewares=[_without_retry])


async def _without_retry(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Hides a dropped connection from aiohttp, which would send any idempotent method again unasked."""
    try:
        return await handler(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
        raise _Dropped from error


class _Dropped(aiohttp.ClientError):
    """The connection was closed or reset before any reply."""


class UpstreamClient:
    """Sends requests to one server, with its API key."""

    def __init__(self, transport: Transport, url: str, key: str | None) -> None:
        self.transport = transport
        self.key = key
        self.keep_alive = False
        self.dropped_headers: tuple[str, ...] = ()
        self.label = url
        self._pool_is_stale_until = 0.0

    @property
    def key_advice(self) -> str:
        if self.key:
            return "The model server refuses the key in upstream_api_key (or CHATSHIM_UPSTREAM_API_KEY)."
        return "The model server needs a key. Set upstream_api_key (or CHATSHIM_UPSTREAM_API_KEY)."

    def url(self, raw_path: str) -> URL:
        return URL(self.label + raw_path, encoded=True)

    def as_path(self, location: str) -> str:
        """Turns a redirect to this server's own pages into a path on chatshim, and leaves any other alone."""
        for prefix in (self.label, URL(self.label).raw_path.rstrip("/")):
            if prefix and location.startswith(prefix + "/"):
                return "/" + location[len(prefix) :].lstrip("/\\")
        return location

    def take_turns(self, is_needed: bool) -> None:
        """Sets whether requests to this server, for whichever model, wait for each other."""
        if not is_needed:
            self.transport.turns.pop(self.label, None)
        elif self.label not in self.transport.turns:
            self.transport.turns[self.label] = Turns(self.label)

    async def send(self, method: str, url: URL, *arguments: Any, **options: Any) -> aiohttp.ClientResponse:
        """Sends a request, with `_send`'s arguments. A turn lasts until the response is read or closed."""
        turns = self.transport.turns.get(self.label)
        if turns is None or not (method == "POST" or url.path.endswith("/models")):
            return await self._send(method, url, *arguments, **options)
        with ExitStack() as turn:
            turn.callback(await turns.take())
            response = await self._send(method, url, *arguments, **options)
            if response.connection:
                response.connection.add_callback(turn.pop_all().close)
            return response

    async def _send(
        self,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        data: Any,
        *,
        own_key: bool = True,
        once: bool = False,
        reuse: bool = True,
        **options: Any,
    ) -> aiohttp.ClientResponse:
        """Sends a request, on a pooled connection unless `reuse` is off.

        If that connection is stale, the request is sent again on a new one. With `once`, StaleConnection is
        raised instead, for callers that count deliveries.
        """
        if self.key and own_key:
            headers["Authorization"] = f"Bearer {self.key}"
        for name in self.dropped_headers:
            headers.popall(name, None)
        transport = self.transport
        options = {"timeout": transport.timeout, "allow_redirects": False, **options}
        try:
            if reuse and self._can_pool(data):
                try:
                    return await transport.pooled.request(method, url, headers=headers, data=data, **options)
                except (_Dropped, ConnectionResetError) as error:
                    # The pool's other connections are likely to be stale too, until they expire.
                    self._pool_is_stale_until = time.monotonic() + KEEP_ALIVE_SECONDS
                    if once:
                        cause = network_error(error)
                        raise StaleConnection(cause.status, cause.message, code=cause.code) from error
            return await transport.single_use.request(method, url, headers=headers, data=data, **options)
        except NETWORK_ERRORS as error:
            raise network_error(error) from error

    def _can_pool(self, data: Any) -> bool:
        is_whole = data is None or type(data) is bytes
        return self.keep_alive and is_whole and time.monotonic() > self._pool_is_stale_until

    def post(
        self, path: str, body: Any, headers: CIMultiDict[str] | None = None, *, once: bool = False
    ) -> Awaitable[aiohttp.ClientResponse]:
        headers = CIMultiDict() if headers is None else headers
        headers.update(_OWN_HEADERS)
        return self.send("POST", self.url(path), headers, msgspec.json.encode(body), once=once)

    async def get(self, raw_path: str, *, patient: bool = False) -> aiohttp.ClientResponse:
        timeout = self.transport.timeout if patient else self.transport.check_timeout
        return await self.send("GET", self.url(raw_path), CIMultiDict(), None, timeout=timeout)

    def read(self, response: aiohttp.ClientResponse) -> Awaitable[bytes]:
        return Body(response, self.transport.limits).whole()


def parse(data: bytes, expected: Any = Any) -> Any:
    """Decodes a server's JSON as the expected type."""
    try:
        return msgspec.json.decode(data, type=expected)
    except msgspec.ValidationError as error:
        raise malformed_reply("is not in the expected form") from error
    except (ValueError, RecursionError) as error:
        raise malformed_reply("is not JSON") from error
