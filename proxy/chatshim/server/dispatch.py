"""Takes every request: finds its handler, checks its key, turns an error into a reply, and records it."""

import asyncio
import logging
import re
import traceback
from contextlib import suppress
from urllib.parse import unquote

from aiohttp import web

from chatshim.api.codec import to_json
from chatshim.api.messages import error_envelope
from chatshim.errors import ApiError, BadRequest
from chatshim.routing.catalog import ALL_MODELS
from chatshim.server.exchange import Exchange, Handler, Route
from chatshim.server.gateway import Gateway
from chatshim.server.handlers import info, other_generation
from chatshim.server.relay.forward import preflight, relay, relay_public
from chatshim.server.relay.paths import is_inference, is_public
from chatshim.server.routes import ROUTES

CLIENT_LEFT = 499
LINGER_SECONDS = 1
"""Time for a client to read a refusal, before a reset may discard it."""

_EXACT = {(route.method, route.path): route for route in ROUTES if "{" not in route.path}
_BY_PREFIX = [(route.path.partition("{")[0], route) for route in ROUTES if "{" in route.path]
_MONITORING = frozenset({"/chatshim/metrics", "/chatshim/status"})
_EARLY_REFUSALS = frozenset({400, 401, 403, 408, 413, 415, 429})
"""The statuses of refusals that come before the model is known."""

log = logging.getLogger("chatshim")


async def dispatch(gateway: Gateway, http: web.BaseRequest) -> web.StreamResponse:
    exchange = Exchange(http, gateway)
    status = CLIENT_LEFT
    gateway.in_flight += 1
    gateway.in_flight_by_key[exchange.key_name] += 1
    try:
        response = await _respond(exchange)
        if not response.prepared:
            if gateway.draining:
                response.force_close()
            if exchange.origin and exchange.cors_headers is None:
                needs_all = response.status not in _EARLY_REFUSALS
                response.headers.extend(await gateway.cors.shared_headers(exchange.origin, needs_all))
        status = response.status
    finally:
        gateway.in_flight -= 1
        gateway.in_flight_by_key[exchange.key_name] -= 1
        gateway.metrics.record(exchange, status)
        gateway.access_log.record(exchange, status, gateway.config.log_format)
        if exchange.capture:
            exchange.capture.finish(status)
        exchange.error = exchange.capture = None  # Each would keep the body alive, in a cycle.
    if not http.content.is_eof() and "Content-Encoding" in http.headers:
        await _reply_and_close(http, response)
    return response


async def _respond(exchange: Exchange) -> web.StreamResponse:
    """Runs the request's handler, and turns any error into a reply."""
    try:
        return await _choose_handler(exchange)(exchange)
    except ApiError as error:
        exchange.error = error
    except ConnectionError:
        return web.Response(status=CLIENT_LEFT)
    except Exception as error:
        # An exception's own text may quote the request.
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        log.error("Request %s failed with %s, at:\n%s", exchange.id, type(error).__name__, frames)
        exchange.error = ApiError(500, f"chatshim failed on request {exchange.id}; its log has the cause.")
    if exchange.response is not None:
        # The status has been sent, so only a broken connection can tell the client of the failure.
        if exchange.http.transport:
            exchange.http.transport.close()
        return exchange.response
    envelope = error_envelope if exchange.is_anthropic_client else ApiError.envelope
    response = exchange.reply(to_json(envelope(exchange.error)), exchange.error.status)
    response.headers.update(exchange.error.headers)
    return response


def _choose_handler(exchange: Exchange) -> Handler:
    """Returns the request's handler, after the checks that need no body: its path, the load and its key."""
    http, gateway, key = exchange.http, exchange.gateway, exchange.key
    method = "GET" if http.method == "HEAD" else http.method
    if (route := _EXACT.get((method, exchange.path))) is None:
        exchange.path = _normalized_path(http.rel_url.raw_path)
        route = _find_route(method, exchange.path)
    if route:
        exchange.route = route.path
        if route.key == "none":
            return route.handler
    if exchange.route not in _MONITORING:
        _check_load(gateway.in_flight, exchange.limits.in_flight, "limits.in_flight")
        _check_load(gateway.in_flight_by_key[key.name], key.in_flight, "the key's in_flight")
    if method == "OPTIONS" and "Access-Control-Request-Method" in http.headers:
        return preflight  # Browsers send no key with it.

    is_relayed = route is None and exchange.path.split("/")[1] != "chatshim"
    if is_relayed and is_public(http) and not (key.is_admin and key.opens(gateway.catalog.first.config)):
        exchange.route = "relay"
        return relay_public
    if gateway.config.is_locked or (route and route.key == "any"):
        key.require_any()
    if route:
        if route.key == "admin":
            key.require_admin()
        return route.handler
    if not is_relayed:
        raise ApiError(404, f"chatshim has no route for {method} on this path.", code="not_found")
    exchange.route = "relay"
    if method == "GET" and exchange.path == "/models" and not (key.is_admin and key.models == ALL_MODELS):
        return info.models  # The server's own list would show more than this key may see.
    if not (key.is_admin or is_inference(http)):
        key.require_admin()
    return other_generation.HANDLERS.get(exchange.path, relay) if method == "POST" else relay


def _check_load(open_requests: int, limit: int | None, setting: str) -> None:
    if limit and open_requests > limit:
        message = f"More than {limit} requests are open ({setting})."
        raise ApiError(429, message, code="too_many_requests", headers={"Retry-After": "1"})


async def _reply_and_close(http: web.BaseRequest, response: web.StreamResponse) -> None:
    """Closes the connection, since aiohttp would read on, and so inflate all of a compression bomb."""
    response.force_close()
    with suppress(ConnectionError):
        await response.prepare(http)
        await response.write_eof()
        await asyncio.sleep(LINGER_SECONDS)
    http.protocol.force_close()


def _find_route(method: str, path: str) -> Route | None:
    by_prefix = (route for prefix, route in _BY_PREFIX if route.method == method and path.startswith(prefix))
    return _EXACT.get((method, path)) or next(by_prefix, None)


def _normalized_path(raw: str) -> str:
    """Returns the path as the most lenient server would read it, so that no variant evades a policy."""
    path = unquote(unquote(raw)).replace("\\", "/")
    segments = [segment.partition(";")[0].strip() for segment in path.lower().split("/")]
    if not raw.startswith("/") or ".." in segments or re.search(r"[\x00-\x1f\x7f?#]", path):
        raise BadRequest(
            "The path must start with '/', and hold no '..' and no control character.", code="invalid_path"
        )
    return "/" + "/".join(segment for segment in segments if segment not in ("", "."))
