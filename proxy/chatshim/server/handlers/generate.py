"""The routes that get the full policy. Each decodes a request, runs the pipeline and encodes the reply."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web

from chatshim import pipeline
from chatshim.api.codec import Codec
from chatshim.api.overrides import decode_for
from chatshim.errors import ApiError, BadRequest
from chatshim.events import Event, Reply
from chatshim.pipeline import RequestContext, Send
from chatshim.routing.catalog import ALL_MODELS, LONGEST_NAME
from chatshim.routing.model import Model
from chatshim.server.exchange import Exchange
from chatshim.server.fallback import calls_for_fallback, with_fallback
from chatshim.server.stream import Stream

Decode = Callable[[dict[str, Any], dict[str, Any]], Codec]
"""Makes a codec from a body and the model's defaults."""
Keep = Callable[[Exchange, Codec, bytes], Awaitable[bytes]]
"""Stores a finished reply. It is given the reply's last bytes before they are sent, and may amend them."""


async def generate(decode: Decode, exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    return await answer(decode, exchange, body, await exchange.find_model(body.get("model")))


async def read_request(decode: Decode, exchange: Exchange, body: dict[str, Any], model: Model) -> Codec:
    """Decodes a body, checks it against the limits, and returns the codec that holds the request."""
    if not body.get("model"):
        await model.reachable()  # A model found behind a bare URL has no name until then.
        body["model"] = model.public_name
    codec = await exchange.work(decode_for, model.config, decode, body)
    codec.reasoning_field = model.config.reasoning_field
    request = codec.request
    # TGI takes any other name for an adapter's, which a key that has only some models may not choose.
    name = request.model[:LONGEST_NAME] if exchange.key.models == ALL_MODELS else model.public_name
    request.upstream_model = model.upstream_name(name)
    exchange.check_choices(request.choices)
    echoed = [request.messages[-1].content] if request.messages else request.prompts
    if request.echo and request.n * sum(map(len, echoed)) > exchange.limits.body_bytes:
        raise BadRequest(
            "The echoed prompts would be larger than limits.body_bytes.", "echo", "request_too_large"
        )
    return codec


async def answer(
    decode: Decode, exchange: Exchange, body: dict[str, Any], model: Model, keep: Keep | None = None
) -> web.StreamResponse:
    codec: Codec | None = None

    async def attempt(model: Model, body: dict[str, Any]) -> web.StreamResponse:
        nonlocal codec
        codec = await read_request(decode, exchange, body, model)
        return await (_streamed if codec.request.stream else _whole)(exchange, codec, model, keep)

    try:
        return await with_fallback(exchange, model, body, attempt)
    except ApiError as error:
        if codec is None or exchange.response is None:
            raise
        exchange.error = error  # A ping has sent the status, so only an event can tell of it.
        await exchange.response.write_eof(codec.fail(error))
        return exchange.response


async def _whole(exchange: Exchange, codec: Codec, model: Model, keep: Keep | None) -> web.StreamResponse:
    replies = [Reply() for _ in range(codec.request.choices)]

    async def collect(choice: int, events: list[Event]) -> None:
        replies[choice].add(events)

    exchange.usage = await pipeline.run(codec.request, model, _context(exchange, collect))
    whole = codec.whole(replies, exchange.usage)
    return exchange.reply(await keep(exchange, codec, whole) if keep else whole)


async def _streamed(exchange: Exchange, codec: Codec, model: Model, keep: Keep | None) -> web.StreamResponse:
    async def write(choice: int, events: list[Event]) -> None:
        if not exchange.first_token:
            exchange.first_token = time.monotonic()
            stream.keep_alive()
        if events:
            exchange.fallbacks.clear()  # Until now, the client has had pings at most.
            await stream.write(codec.chunks(choice, events))

    with Stream(exchange, partial(exchange.headers_for, "text/event-stream")) as stream:
        if wait := exchange.limits.first_ping_seconds:
            stream.keep_alive(wait)
        try:
            exchange.usage = await pipeline.run(codec.request, model, _context(exchange, write))
            last = codec.end(exchange.usage)
            if keep:
                last = await keep(exchange, codec, last)
        except ApiError as error:
            if exchange.response is None or (exchange.fallbacks and calls_for_fallback(error)):
                raise
            exchange.error = error
            last = codec.fail(error)
        return await stream.end(last)


def _context(exchange: Exchange, send: Send) -> RequestContext:
    context = RequestContext(
        exchange.work,
        exchange.changes,
        exchange.upstream_headers,
        exchange.answered,
        send,
        exchange.memory,
        exchange.gateway.prewarmer,
    )
    if capture := exchange.capture:
        context.send, context.watch = partial(capture.watch_reply, send), capture.watch_generation
    return context
