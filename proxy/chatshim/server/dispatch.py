"""Every request's way in and out: its route, its key, its error and its record."""

import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote

from aiohttp import web

from chatshim.api.chat import ChatCodec
from chatshim.api.codec import to_json
from chatshim.api.completions import CompletionsCodec
from chatshim.backends.replica import BACKENDS
from chatshim.errors import ApiError, BadRequest
from chatshim.server import own_routes
from chatshim.server.exchange import Exchange
from chatshim.server.explain import explain
from chatshim.server.gateway import Gateway
from chatshim.server.generate import generate
from chatshim.server.native import native
from chatshim.server.relay import preflight, relay

Handler = Callable[[Exchange], Awaitable[web.StreamResponse]]

CLIENT_LEFT = 499

_OPEN: dict[tuple[str, str], Handler] = {
    ("GET", "/chatshim/health"): own_routes.health,
    ("GET", "/chatshim/ready"): own_routes.ready,
}
_KEYED: dict[tuple[str, str], Handler] = {
    ("POST", "/v1/chat/completions"): partial(generate, ChatCodec),
    ("POST", "/chat/completions"): partial(generate, ChatCodec),
    ("POST", "/v1/completions"): partial(generate, CompletionsCodec),
    **{("POST", path): native for kind in BACKENDS.values() for path in kind.native_paths},
    ("POST", "/chatshim/explain"): explain,
    ("GET", "/v1/models"): own_routes.models,
    ("GET", "/chatshim/status"): own_routes.status,
    ("GET", "/chatshim/metrics"): own_routes.metrics,
}
_BY_PREFIX: list[tuple[str, str, Handler]] = [("GET", "/v1/models/", own_routes.model)]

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
                if "Origin" in http.headers and "Access-Control-Allow-Origin" not in response.headers:
                    response.headers.update(await gateway.cors.headers_for(http.headers["Origin"]))
            status = response.status
            return response
        finally:
            self.in_flight -= 1
            gateway.metrics.record(exchange, status)
            gateway.access_log.record(exchange, status)

    async def _answer(self, exchange: Exchange) -> web.StreamResponse:
        try:
            return await self._route(exchange)(exchange)
        except ApiError as error:
            exchange.error = error
        except ConnectionError:
            return web.Response(status=CLIENT_LEFT)
        except Exception:
            log.exception("Request %s failed", exchange.id)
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
        if (method, exchange.path) not in _KEYED:
            exchange.path = _plain_path(http.rel_url.raw_path)
        path = exchange.path
        if handler := _OPEN.get((method, path)):
            exchange.route = path
            return handler
        if self.in_flight > exchange.limits.in_flight:
            message = f"More than {exchange.limits.in_flight} requests are open (limits.in_flight)."
            raise ApiError(429, message, code="too_many_requests", headers={"Retry-After": "1"})
        if method == "OPTIONS" and "Access-Control-Request-Method" in http.headers:
            return preflight  # Browsers send no key with it.
        exchange.keys.admit(http.headers)
        if handler := _KEYED.get((method, path)):
            exchange.route = path
            return handler
        for wanted, prefix, handler in _BY_PREFIX:
            if method == wanted and path.startswith(prefix):
                exchange.route = prefix + "{id}"
                return handler
        if path.split("/")[1] == "chatshim":
            raise ApiError(404, f"chatshim has no route for {method} on this path.", code="not_found")
        exchange.route = "relay"
        return relay


def _plain_path(raw: str) -> str:
    """The path as the most lenient server would read it, so that no spelling gets round a route's policy."""
    path = unquote(unquote(raw)).replace("\\", "/")
    segments = [segment.partition(";")[0].strip() for segment in path.lower().split("/")]
    if not raw.startswith("/") or ".." in segments or re.search(r"[\x00-\x1f\x7f?#]", path):
        raise BadRequest(
            "The path must start with '/', and hold no '..' and no control character.", code="invalid_path"
        )
    return "/" + "/".join(segment for segment in segments if segment not in ("", "."))
