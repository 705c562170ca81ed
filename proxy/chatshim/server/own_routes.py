"""The routes that chatshim answers from what it knows."""

import re

from aiohttp import web

from chatshim.api.codec import to_json
from chatshim.errors import ApiError
from chatshim.server.exchange import Exchange

_BEFORE_NAME = re.compile(r".*?models[^/]*/", re.IGNORECASE)


async def health(exchange: Exchange) -> web.StreamResponse:
    return exchange.reply(b'{"status":"ok"}')


async def ready(exchange: Exchange) -> web.StreamResponse:
    """It needs no key, so it does not say which models there are."""
    gateway = exchange.gateway
    if gateway.draining:
        raise ApiError(503, "chatshim is shutting down.", code="draining")
    if not any(model.is_ready for model in gateway.catalog.models):
        raise ApiError(
            503, "No model server is ready; /chatshim/status says why.", code="upstream_unavailable"
        )
    return exchange.reply(b'{"status":"ready"}')


async def status(exchange: Exchange) -> web.StreamResponse:
    exchange.keys.require_any(exchange.http.headers)
    return exchange.reply(to_json({"models": exchange.gateway.status()}))


async def metrics(exchange: Exchange) -> web.StreamResponse:
    exchange.keys.require_any(exchange.http.headers)
    return exchange.reply(
        await exchange.gateway.metrics.exposition(), content_type="text/plain; version=0.0.4; charset=utf-8"
    )


async def models(exchange: Exchange) -> web.StreamResponse:
    exchange.keys.require_any(exchange.http.headers)
    gateway = exchange.gateway
    # A web page is shown the models that it may use. If there are none, it cannot read the reply.
    allowing = await gateway.cors.allowing(exchange.origin) if exchange.origin else {}
    exchange.cors_headers = next(iter(allowing.values()), {})
    return exchange.reply(to_json({"object": "list", "data": await gateway.catalog.model_entries(allowing)}))


async def model(exchange: Exchange) -> web.StreamResponse:
    exchange.keys.require_any(exchange.http.headers)
    catalog = exchange.gateway.catalog
    # The routed path is in lower case, and a name may hold slashes or begin with one.
    name = _BEFORE_NAME.sub("", exchange.http.path, count=1)
    found = await catalog.find(name)
    if exchange.origin:
        exchange.cors_headers = await exchange.gateway.cors.headers_for(found, exchange.origin)
    model_entries = {model_entry["id"]: model_entry for model_entry in await catalog.model_entries()}
    return exchange.reply(
        to_json((model_entries.get(name) or model_entries.get(found.public_name, {})) | {"id": name})
    )
