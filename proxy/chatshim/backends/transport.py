"""HTTP to the servers. Every network failure becomes an ApiError here."""

from collections.abc import Awaitable
from typing import Any

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from chatshim.config import Limits
from chatshim.errors import ApiError

KEEP_ALIVE_SECONDS = 3
"""Under the 5 s after which vLLM closes an idle connection."""
CHECK_SECONDS = 10

Json = dict[str, Any]

# A stream that is compressed on the way arrives in bursts.
_OWN_HEADERS = CIMultiDict({"Content-Type": "application/json", "Accept-Encoding": "identity"})
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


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


NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)


class Transport:
    """The connections of one worker."""

    def __init__(self, limits: Limits) -> None:
        self.pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS))
        self.single_use = _session(aiohttp.TCPConnector(limit=0, force_close=True))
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
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


class Link:
    """The way to one server, with its key."""

    def __init__(self, transport: Transport, url: str, key: str | None) -> None:
        self.transport = transport
        self.key = key
        self.keep_alive = False
        self.label = url
        self._urls: dict[str, URL] = {}

    @property
    def key_advice(self) -> str:
        if self.key:
            return "The model server refuses the key in upstream_api_key (or CHATSHIM_UPSTREAM_API_KEY)."
        return "The model server needs a key. Set upstream_api_key (or CHATSHIM_UPSTREAM_API_KEY)."

    def url(self, raw_path: str) -> URL:
        return URL(self.label + raw_path, encoded=True)

    def as_path(self, location: str) -> str:
        """A redirect to this server's own pages, as a path on chatshim. Any other stays as it is."""
        for prefix in (self.label, URL(self.label).raw_path.rstrip("/")):
            if prefix and location.startswith(prefix + "/"):
                return "/" + location[len(prefix) :].lstrip("/\\")
        return location

    async def send(
        self,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        data: Any,
        *,
        own_key: bool = True,
        **options: Any,
    ) -> aiohttp.ClientResponse:
        if self.key and own_key:
            headers["Authorization"] = f"Bearer {self.key}"
        transport = self.transport
        options = {"timeout": transport.timeout, "allow_redirects": False, **options}
        try:
            if self.keep_alive and (data is None or type(data) is bytes):
                try:
                    return await transport.pooled.request(method, url, headers=headers, data=data, **options)
                except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError):
                    pass  # The server may have closed a pooled connection just as it was reused.
            return await transport.single_use.request(method, url, headers=headers, data=data, **options)
        except NETWORK_ERRORS as error:
            raise network_fault(error) from error

    def post(
        self, path: str, body: Any, headers: CIMultiDict[str] | None = None
    ) -> Awaitable[aiohttp.ClientResponse]:
        url = self._urls.get(path) or self._urls.setdefault(path, self.url(path))
        headers = CIMultiDict() if headers is None else headers
        headers.update(_OWN_HEADERS)
        return self.send("POST", url, headers, _encode(body))

    async def get(self, raw_path: str, *, patient: bool = False) -> aiohttp.ClientResponse:
        timeout = self.transport.timeout if patient else self.transport.check_timeout
        return await self.send("GET", self.url(raw_path), CIMultiDict(), None, timeout=timeout)

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        """A whole body, within the limit."""
        parts = []
        room = self.transport.limits.event_bytes
        try:
            while True:
                parts.append(await next_part(response))
                if (room := room - len(parts[-1])) < 0:
                    raise garbled("is larger than limits.event_bytes")
                if response.content.at_eof():
                    return b"".join(parts)
        finally:
            response.release()


async def next_part(response: aiohttp.ClientResponse) -> bytes:
    """As much of a body as has arrived; nothing at its end."""
    try:
        return await response.content.readany()
    except NETWORK_ERRORS as error:
        raise network_fault(error) from error


def parse(data: bytes, form: Any = Any) -> Any:
    try:
        return _decode(data) if form is Any else msgspec.json.decode(data, type=form)
    except msgspec.ValidationError as error:
        raise garbled("is not in the expected form") from error
    except (ValueError, RecursionError) as error:
        raise garbled("is not JSON") from error
