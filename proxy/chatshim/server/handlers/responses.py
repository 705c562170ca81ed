"""The handlers of `/v1/responses`, which create, store, retrieve and delete responses."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from aiohttp import web

from chatshim.api.codec import Codec, to_json
from chatshim.api.responses import (
    ResponsesCodec,
    StoredHistory,
    input_items_page,
    recall,
    refers_back,
    stored_response,
)
from chatshim.errors import ApiError, BadRequest
from chatshim.request import Change
from chatshim.server.exchange import Exchange, Route
from chatshim.server.handlers.count_tokens import reply_with_count
from chatshim.server.handlers.generate import Decode, answer
from chatshim.store import StoreError


async def decoder(exchange: Exchange, body: dict[str, Any]) -> Decode:
    """Loads the stored turns that the body refers to, and returns a decoder that puts them first."""
    history = StoredHistory()
    if refers_back(body):
        with _store_failure_as_503():
            history = await exchange.gateway.store.read(
                exchange.key.value, partial(recall, body, limit=exchange.limits.body_bytes)
            )
        exchange.work.size += history.size
    return partial(ResponsesCodec, history)


async def _create(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    return await answer(await decoder(exchange, body), exchange, body, model, _store)


async def _count_tokens(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    return await reply_with_count(await decoder(exchange, body), exchange, body, model)


async def _store(exchange: Exchange, codec: Codec, ending: bytes) -> bytes:
    assert isinstance(codec, ResponsesCodec)
    try:
        if record := await exchange.work(codec.record):
            await exchange.gateway.store.put(exchange.key.value, codec.id, record)
    except StoreError as error:
        exchange.changes.append(Change("not-stored", f"The response was not stored: {error}."))
        return await exchange.work(codec.as_not_stored, ending)
    return ending


async def _retrieve(exchange: Exchange) -> web.StreamResponse:
    response_id, _, action = exchange.path.partition("/responses/")[2].partition("/")
    if action == "input_items":
        return await _list_input(exchange, response_id)
    if exchange.http.query.get("stream", "false") != "false":
        raise BadRequest("A stored response cannot be streamed again.", "stream", "unsupported_parameter")
    _, body = await _find_stored(exchange)
    return exchange.reply(body)


async def _list_input(exchange: Exchange, response_id: str) -> web.StreamResponse:
    query, max_bytes = exchange.http.query, exchange.limits.body_bytes
    read = partial(input_items_page, response_id=response_id, query=query, max_bytes=max_bytes)
    with _store_failure_as_503():
        return exchange.reply(await exchange.gateway.store.read(exchange.key.value, read))


async def _delete(exchange: Exchange) -> web.StreamResponse:
    response_id, _ = await _find_stored(exchange)
    with _store_failure_as_503():
        await exchange.gateway.store.delete(exchange.key.value, response_id)
    return exchange.reply(to_json({"id": response_id, "object": "response", "deleted": True}))


async def _refuse(exchange: Exchange) -> NoReturn:
    """Refuses any other action. The model server knows neither chatshim's ids nor its prompts."""
    action = exchange.path.rpartition("/")[2]
    message = f"'{action:.80}' is not supported: a response can only be created, read and deleted."
    raise BadRequest(message, code="unsupported_route")


async def _find_stored(exchange: Exchange) -> tuple[str, bytes]:
    """Returns the id and the body of the stored response that the path names."""
    response_id = exchange.path.partition("/responses/")[2]
    if "/" in response_id:
        await _refuse(exchange)
    with _store_failure_as_503():
        read = partial(stored_response, response_id=response_id)
        return response_id, await exchange.gateway.store.read(exchange.key.value, read)


@contextmanager
def _store_failure_as_503() -> Iterator[None]:
    """Reports a failing store as a 503. On a 404, a client would give up its conversation."""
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
        Route("POST", path + "/input_tokens", _count_tokens),
        Route("GET", path + "/{id}", _retrieve),
        Route("DELETE", path + "/{id}", _delete),
        Route("POST", path + "/{id}", _refuse),
    )
]
