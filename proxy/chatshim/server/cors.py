"""Decides which web pages may use a model: those that the model's own server allows."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web
from cachetools import LRUCache
from multidict import CIMultiDict

from chatshim.backends.http.client import UpstreamClient
from chatshim.errors import ApiError
from chatshim.routing.catalog import Catalog
from chatshim.routing.model import Model

ALLOW_ORIGIN = "Access-Control-Allow-Origin"
CACHED_ANSWERS = 1024
CACHE_SECONDS = 30

_MIRRORED = (ALLOW_ORIGIN, "Access-Control-Allow-Credentials", "Vary")
_BY_ADDRESS = re.compile(r"https?://(localhost|[\d.]+|\[[\da-f:]+\])(:\d+)?")

CorsHeaders = Mapping[str, str]
"""The headers that let a page read a reply. There are none for a page that is barred."""


def foreign_origin(http: web.BaseRequest) -> str | None:
    """Returns the origin of the web page that sent a request, unless chatshim itself served that page."""
    origin = http.headers.get("Origin")
    if not origin or http.headers.get("Sec-Fetch-Site") == "same-origin":
        return None
    return None if origin.partition("://")[2] == http.headers.get("Host") else origin


def is_own_page_by_address(http: web.BaseRequest) -> bool:
    """Whether chatshim served the page, under a host that cannot be another site's name pointed at it."""
    origin = http.headers.get("Origin", "")
    return bool(_BY_ADDRESS.fullmatch(origin)) and foreign_origin(http) is None


class _Answer(NamedTuple):
    headers: CorsHeaders
    expires: float


class Cors:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._answers = LRUCache[tuple[str, str], _Answer](CACHED_ANSWERS)

    async def headers_for(self, model: Model, origin: str) -> CorsHeaders:
        """Asks the model's server as a browser would. While that is down, its last answer stands."""
        key = model.replicas[0].upstream.label, origin
        if key not in self._answers or self._answers[key].expires < time.monotonic():
            await model.settle()
            if up := [each for each in model.replicas if each.backend and not each.problem and not each.slow]:
                with suppress(ApiError):
                    headers = await _send_preflight(up[0].upstream, origin)
                    self._answers[key] = _Answer(headers, time.monotonic() + CACHE_SECONDS)
        return self._answers[key].headers if key in self._answers else {}

    async def allowing(self, origin: str) -> dict[Model, CorsHeaders]:
        """Returns the configured models whose servers allow the origin."""
        models = self._catalog.configured
        answers = await asyncio.gather(*(self.headers_for(model, origin) for model in models))
        return {model: headers for model, headers in zip(models, answers, strict=True) if headers}

    async def shared_headers(self, origin: str, needs_all: bool) -> CorsHeaders:
        """Returns the headers for a reply about no one model. With `needs_all`, every server must agree."""
        allowing = await self.allowing(origin)
        if needs_all and len(allowing) < len(self._catalog.configured):
            return {}
        return next(iter(allowing.values()), {})

    async def admit(self, http: web.BaseRequest, model: Model, origin: str) -> CorsHeaders:
        """Refuses a barred page's request, if a browser could have sent it only because of chatshim.

        A browser sends a POST that is not JSON without asking first, and vLLM and TGI refuse those. It asks
        before it sends JSON, but without naming the model, so another model's server may have let it through.
        JSON that no server allows comes from a program that sets `Origin` itself, which servers do answer.
        """
        if headers := await self.headers_for(model, origin):
            return headers
        await model.reachable()  # A server that was down could not be asked.
        if headers := await self.headers_for(model, origin):
            return headers
        if http.method == "GET" or (
            http.content_type == "application/json" and not await self.allowing(origin)
        ):
            return {}
        message = "The model's server does not allow requests from this web page's origin."
        raise ApiError(403, message, code="origin_not_allowed")


async def _send_preflight(upstream: UpstreamClient, origin: str) -> CorsHeaders:
    """Sends a preflight request for the origin, and returns the reply's CORS headers if it is allowed."""
    asked = CIMultiDict({"Origin": origin, "Access-Control-Request-Method": "POST"})
    url, timeout = upstream.url("/v1/chat/completions"), upstream.transport.check_timeout
    async with await upstream.send("OPTIONS", url, asked, None, own_key=False, timeout=timeout) as reply:
        # With --cors-origins, llama.cpp names its whole list whoever asks.
        allowed = {name.strip() for name in reply.headers.get(ALLOW_ORIGIN, "").split(",")}
        if allowed.isdisjoint((origin, "*")):
            return {}
        return {name: reply.headers[name] for name in _MIRRORED if name in reply.headers}
