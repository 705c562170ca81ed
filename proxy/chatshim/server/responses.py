"""`/v1/responses`: a generation that can refer to earlier ones, and the routes of those."""

import asyncio
from functools import partial
from typing import Any

from aiohttp import web

from chatshim.api.codec import Codec, to_json
from chatshim.api.responses import Past, ResponsesCodec, recall, refers_back, stored_response
from chatshim.errors import BadRequest
from chatshim.request import Change
from chatshim.server.exchange import LARGE_BODY, Exchange, Route
from chatshim.server.generate import Decode, answer
from chatshim.server.keys import presented_key

_NOT_STORED = Change("not-stored", "The response could not be stored; the log says why.")


async def decoder(exchange: Exchange, body: dict[str, Any]) -> Decode:
    """Brings back the stored turns that the body refers to."""
    past = Past()
    if refers_back(body):
        past = await asyncio.to_thread(recall, body, partial(_load, exchange), exchange.limits.body_bytes)
        exchange.is_large |= past.size > LARGE_BODY
    return partial(ResponsesCodec, past)


async def _create(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    return await answer(await decoder(exchange, body), exchange, body, model, _keep)


async def _keep(exchange: Exchange, codec: Codec) -> None:
    assert isinstance(codec, ResponsesCodec)
    if record := await exchange.work(codec.record):
        key = presented_key(exchange.http.headers)
        if not await exchange.gateway.store.put(key, codec.id, record, exchange.limits):
            exchange.changes.append(_NOT_STORED)


async def _retrieve(exchange: Exchange) -> web.StreamResponse:
    if exchange.http.query.get("stream", "false") != "false":
        raise BadRequest("A stored response cannot be streamed again.", "stream", "unsupported_parameter")
    return exchange.reply(await _stored(exchange))


async def _delete(exchange: Exchange) -> web.StreamResponse:
    await _stored(exchange)
    name = _named_id(exchange)
    await asyncio.to_thread(exchange.gateway.store.delete, presented_key(exchange.http.headers), name)
    return exchange.reply(to_json({"id": name, "object": "response", "deleted": True}))


async def _refuse(exchange: Exchange) -> web.StreamResponse:
    """Relayed, these would reach a server that knows neither chatshim's ids nor its prompts."""
    raise _unsupported(exchange)


def _unsupported(exchange: Exchange) -> BadRequest:
    action = exchange.path.rpartition("/")[2]
    message = f"'{action:.80}' is not supported: a response can be created, retrieved and deleted."
    return BadRequest(message, code="unsupported_route")


def _named_id(exchange: Exchange) -> str:
    name = exchange.path.partition("/responses/")[2]
    if "/" in name:
        raise _unsupported(exchange)
    return name


async def _stored(exchange: Exchange) -> bytes:
    return await asyncio.to_thread(stored_response, partial(_load, exchange), _named_id(exchange))


def _load(exchange: Exchange, name: str) -> bytes | None:
    return exchange.gateway.store.get(presented_key(exchange.http.headers), name, exchange.limits)


ROUTES = [
    route
    for path in ("/v1/responses", "/responses")
    for route in (
        Route("POST", path, _create),
        Route("GET", path + "/{id}", _retrieve),
        Route("DELETE", path + "/{id}", _delete),
        Route("POST", path + "/{id}", _refuse),
    )
]
