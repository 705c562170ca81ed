"""The handlers that report on the proxy itself: its health, status, metrics and list of models."""

import re

from aiohttp import web

from chatshim.api.codec import to_json
from chatshim.api.messages import model_info, model_page
from chatshim.errors import ApiError
from chatshim.server.exchange import Exchange

_BEFORE_NAME = re.compile(r".*?models[^/]*/", re.IGNORECASE)


async def health(exchange: Exchange) -> web.StreamResponse:
    return exchange.reply(b'{"status":"ok"}')


async def ready(exchange: Exchange) -> web.StreamResponse:
    """Says whether any model is ready. The route needs no key, so it does not name the models."""
    gateway = exchange.gateway
    if gateway.draining:
        raise ApiError(503, "chatshim is shutting down.", code="draining")
    if not any(model.is_ready for model in gateway.catalog.models):
        raise ApiError(
            503, "No model server is ready; /chatshim/status says why.", code="upstream_unavailable"
        )
    return exchange.reply(b'{"status":"ready"}')


async def status(exchange: Exchange) -> web.StreamResponse:
    return exchange.reply(to_json({"models": exchange.gateway.status()}))


async def metrics(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.gateway.metrics.exposition()
    return exchange.reply(body, content_type="text/plain; version=0.0.4; charset=utf-8")


async def models(exchange: Exchange) -> web.StreamResponse:
    gateway = exchange.gateway
    # A web page is shown the models that it may use. If there are none, it cannot read the reply.
    allowing = await gateway.cors.allowing(exchange.origin) if exchange.origin else {}
    exchange.cors_headers = next(iter(allowing.values()), {})
    entries = await gateway.catalog.model_entries(allowing, exchange.key.models)
    page = model_page(entries) if exchange.is_anthropic_client else {"data": entries}
    return exchange.reply(to_json({"object": "list", **page}))


async def model(exchange: Exchange) -> web.StreamResponse:
    catalog = exchange.gateway.catalog
    # The routed path is in lower case, and a name may hold slashes or begin with one.
    name = _BEFORE_NAME.sub("", exchange.http.path, count=1)
    found = await catalog.find(name, exchange.key.models)
    if exchange.origin:
        exchange.cors_headers = await exchange.gateway.cors.headers_for(found, exchange.origin)
    entries = {entry["id"]: entry for entry in await catalog.model_entries()}
    entry = (entries.get(name) or entries.get(found.public_name, {})) | {"id": name}
    return exchange.reply(to_json(model_info(entry) if exchange.is_anthropic_client else entry))
