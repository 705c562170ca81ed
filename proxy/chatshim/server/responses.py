"""`/v1/responses`: a generation that can refer to earlier ones, and the routes of those."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from aiohttp import web

from chatshim.api.codec import Codec, to_json
from chatshim.api.responses import ResponsesCodec, StoredHistory, recall, refers_back, stored_response
from chatshim.errors import ApiError, BadRequest
from chatshim.request import Change
from chatshim.server.exchange import Exchange, Route
from chatshim.server.generate import Decode, answer
from chatshim.server.keys import presented_key
from chatshim.store import StoreError


async def decoder(exchange: Exchange, body: dict[str, Any]) -> Decode:
    """Brings back the stored turns that the body refers to."""
    past = StoredHistory()
    if refers_back(body):
        with _store_failure_as_503():
            past = await exchange.gateway.store.read(
                _key(exchange), partial(recall, body, limit=exchange.limits.body_bytes)
            )
        exchange.work.size += past.size
    return partial(ResponsesCodec, past)


async def _create(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    return await answer(await decoder(exchange, body), exchange, body, model, _keep)


async def _keep(exchange: Exchange, codec: Codec, ending: bytes) -> bytes:
    assert isinstance(codec, ResponsesCodec)
    try:
        if record := await exchange.work(codec.record):
            await exchange.gateway.store.put(_key(exchange), codec.id, record)
    except StoreError as error:
        exchange.changes.append(Change("not-stored", f"The response was not stored: {error}."))
        return await exchange.work(codec.as_not_stored, ending)
    return ending


async def _retrieve(exchange: Exchange) -> web.StreamResponse:
    if exchange.http.query.get("stream", "false") != "false":
        raise BadRequest("A stored response cannot be streamed again.", "stream", "unsupported_parameter")
    return exchange.reply(await _stored(exchange))


async def _delete(exchange: Exchange) -> web.StreamResponse:
    await _stored(exchange)
    name = _named_id(exchange)
    with _store_failure_as_503():
        await exchange.gateway.store.delete(_key(exchange), name)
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
    with _store_failure_as_503():
        return await exchange.gateway.store.read(
            _key(exchange), partial(stored_response, response_id=_named_id(exchange))
        )


def _key(exchange: Exchange) -> str:
    return presented_key(exchange.http.headers)


@contextmanager
def _store_failure_as_503() -> Iterator[None]:
    """A client that was told "not found" would give up a conversation that is only out of reach."""
    try:
        yield
    except StoreError as error:
        message = f"Stored responses cannot be reached: {error}."
        raise ApiError(503, message, code="store_unavailable", headers={"Retry-After": "1"}) from None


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
