"""The routes with the full policy: decode, run the pipeline, encode."""

import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from chatshim import pipeline
from chatshim.api.codec import Codec
from chatshim.errors import ApiError, BadRequest
from chatshim.events import Event, Reply
from chatshim.routing.catalog import LONGEST_NAME
from chatshim.routing.model import Model
from chatshim.server.exchange import Exchange
from chatshim.server.stream import Stream

Decode = Callable[[dict[str, Any], dict[str, Any]], Codec]
"""Makes a codec from a body and the model's defaults."""
Keep = Callable[[Exchange, Codec, bytes], Awaitable[bytes]]
"""Stores a finished reply. It is given the reply's last bytes before they are sent, and may amend them."""


async def generate(decode: Decode, exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    return await answer(decode, exchange, body, await exchange.find_model(body.get("model")))


async def read_request(decode: Decode, exchange: Exchange, body: dict[str, Any], model: Model) -> Codec:
    if not body.get("model"):
        await model.reachable()  # A model found behind a bare URL has no name until then.
        body["model"] = model.public_name
    codec = await exchange.work(decode, body, model.config.defaults)
    codec.reasoning_field = model.config.reasoning_field
    request = codec.request
    request.upstream_model = model.upstream_name(request.model[:LONGEST_NAME])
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
    codec = await read_request(decode, exchange, body, model)
    client = _Streamed(exchange, codec) if codec.request.stream else _Whole(exchange, codec)
    return await client.serve(model, keep)


class _Client:
    def __init__(self, exchange: Exchange, codec: Codec) -> None:
        self._exchange = exchange
        self._codec = codec
        self.work = exchange.work
        self.changes = exchange.changes

    def upstream_headers(self) -> CIMultiDict[str]:
        headers = self._exchange.upstream_headers()
        # With this, llama.cpp would generate on after we hang up, and replay its raw output on request.
        headers.popall("X-Conversation-Id", None)
        return headers

    def answered(self, headers: Mapping[str, str]) -> None:
        self._exchange.answered(headers)


class _Whole(_Client):
    """A whole reply is the stream, folded."""

    async def serve(self, model: Model, keep: Keep | None) -> web.StreamResponse:
        exchange, request = self._exchange, self._codec.request
        self._replies = [Reply() for _ in range(request.choices)]
        exchange.usage = await pipeline.run(request, model, self)
        whole = self._codec.whole(self._replies, exchange.usage)
        if keep:
            whole = await keep(exchange, self._codec, whole)
        return exchange.reply(whole)

    async def send(self, choice: int, events: list[Event]) -> None:
        self._replies[choice].add(events)


class _Streamed(_Client):
    async def serve(self, model: Model, keep: Keep | None) -> web.StreamResponse:
        exchange, codec = self._exchange, self._codec
        self._heard = False
        with Stream(exchange, partial(exchange.headers_for, "text/event-stream")) as self._stream:
            if wait := exchange.limits.first_ping_seconds:
                self._stream.keep_alive(wait)
            try:
                exchange.usage = await pipeline.run(codec.request, model, self)
                last = codec.end(exchange.usage)
                if keep:
                    last = await keep(exchange, codec, last)
            except ApiError as error:
                if exchange.response is None:
                    raise
                exchange.error = error
                last = codec.fail(error)
            return await self._stream.end(last)

    async def send(self, choice: int, events: list[Event]) -> None:
        if not self._heard:
            self._heard = True
            self._exchange.first_token = time.monotonic()
            self._stream.keep_alive()
        if events:
            await self._stream.write(self._codec.chunks(choice, events))
