"""Every request's way in and out: its route, its key, its error and its record."""

import asyncio
import logging
import re
import traceback
from contextlib import suppress
from urllib.parse import unquote

from aiohttp import web

from chatshim.api.codec import to_json
from chatshim.errors import ApiError, BadRequest
from chatshim.server.exchange import Exchange, Handler, Route
from chatshim.server.gateway import Gateway
from chatshim.server.relay.handlers import preflight, relay, relay_public
from chatshim.server.relay.public_paths import is_public
from chatshim.server.routes import ROUTES

CLIENT_LEFT = 499
LAST_WORD_SECONDS = 1
"""Time for a client to read a refusal, before a reset may discard it."""

_EXACT = {(route.method, route.path): route for route in ROUTES if "{" not in route.path}
_BY_PREFIX = [(route.path.partition("{")[0], route) for route in ROUTES if "{" in route.path]
_MONITORING = frozenset({"/chatshim/metrics", "/chatshim/status"})
_TELL_OF_NO_MODEL = frozenset({400, 401, 408, 413, 415, 429})
"""The statuses of refusals that come before the model is known."""

log = logging.getLogger("chatshim")


class Dispatcher:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.in_flight = 0

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        gateway = self._gateway
        exchange = Exchange(http, gateway)
        status = CLIENT_LEFT
        self.in_flight += 1
        try:
            response = await self._answer(exchange)
            if not response.prepared:
                if gateway.draining:
                    response.force_close()
                if exchange.origin and exchange.cors_headers is None:
                    needs_all = response.status not in _TELL_OF_NO_MODEL
                    response.headers.extend(
                        await gateway.cors.shared_headers(exchange.origin, needs_all=needs_all)
                    )
            status = response.status
        finally:
            self.in_flight -= 1
            gateway.metrics.record(exchange, status)
            gateway.access_log.record(exchange, status)
            exchange.error = None  # Its traceback would keep the body alive, in a cycle.
        if not http.content.is_eof() and "Content-Encoding" in http.headers:
            await _hang_up(http, response)
        return response

    async def _answer(self, exchange: Exchange) -> web.StreamResponse:
        try:
            return await self._route(exchange)(exchange)
        except ApiError as error:
            exchange.error = error
        except ConnectionError:
            return web.Response(status=CLIENT_LEFT)
        except Exception as error:
            # An exception's own text may quote the request.
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            log.error("Request %s failed with %s, at:\n%s", exchange.id, type(error).__name__, frames)
            exchange.error = ApiError(
                500, f"chatshim failed on request {exchange.id}; its log has the cause."
            )
        if exchange.response is not None:
            # The status is sent, and the dialect has no way to say so: only a broken connection can.
            if exchange.http.transport:
                exchange.http.transport.close()
            return exchange.response
        response = exchange.reply(to_json(exchange.error.envelope()), exchange.error.status)
        response.headers.update(exchange.error.headers)
        return response

    def _route(self, exchange: Exchange) -> Handler:
        http = exchange.http
        method = "GET" if http.method == "HEAD" else http.method
        if (route := _EXACT.get((method, exchange.path))) is None:
            exchange.path = _plain_path(http.rel_url.raw_path)
            route = _find_route(method, exchange.path)
        if route:
            exchange.route = route.path
            if route.is_open:
                return route.handler
        if self.in_flight > exchange.limits.in_flight and exchange.route not in _MONITORING:
            message = f"More than {exchange.limits.in_flight} requests are open (limits.in_flight)."
            raise ApiError(429, message, code="too_many_requests", headers={"Retry-After": "1"})
        if method == "OPTIONS" and "Access-Control-Request-Method" in http.headers:
            return preflight  # Browsers send no key with it.
        is_own = route is not None or exchange.path.split("/")[1] == "chatshim"
        first = self._gateway.catalog.first
        if not is_own and is_public(http) and not exchange.keys.opens(http.headers, first.config):
            exchange.route = "relay"
            return relay_public
        exchange.keys.admit(http.headers)
        if route:
            return route.handler
        if is_own:
            raise ApiError(404, f"chatshim has no route for {method} on this path.", code="not_found")
        exchange.route = "relay"
        return relay


async def _hang_up(http: web.BaseRequest, response: web.StreamResponse) -> None:
    """aiohttp would read a refused body to its end, and so inflate all of a compression bomb."""
    response.force_close()
    with suppress(ConnectionError):
        await response.prepare(http)
        await response.write_eof()
        await asyncio.sleep(LAST_WORD_SECONDS)
    http.protocol.force_close()


def _find_route(method: str, path: str) -> Route | None:
    by_prefix = (route for prefix, route in _BY_PREFIX if route.method == method and path.startswith(prefix))
    return _EXACT.get((method, path)) or next(by_prefix, None)


def _plain_path(raw: str) -> str:
    """The path as the most lenient server would read it, so that no spelling gets round a route's policy."""
    path = unquote(unquote(raw)).replace("\\", "/")
    segments = [segment.partition(";")[0].strip() for segment in path.lower().split("/")]
    if not raw.startswith("/") or ".." in segments or re.search(r"[\x00-\x1f\x7f?#]", path):
        raise BadRequest(
            "The path must start with '/', and hold no '..' and no control character.", code="invalid_path"
        )
    return "/" + "/".join(segment for segment in segments if segment not in ("", "."))
