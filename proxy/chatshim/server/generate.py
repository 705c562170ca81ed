"""The routes with the full policy: decode, run the pipeline, encode."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from chatshim import pipeline
from chatshim.api.codec import Codec
from chatshim.backends.model import Model
from chatshim.errors import ApiError, BadRequest
from chatshim.events import Event, Reply
from chatshim.server.exchange import Exchange

Decode = Callable[[dict[str, Any], dict[str, Any]], Codec]
"""Makes a codec from a body and the model's defaults."""
Keep = Callable[[Exchange, Codec], Awaitable[None]]
"""Runs once a reply is encoded, before the client has the end of it."""
Write = Callable[[bytes], Awaitable[None]]

PING = b": ping\n\n"


async def generate(decode: Decode, exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    return await answer(decode, exchange, body, await exchange.find_model(body.get("model")))


async def read_request(decode: Decode, exchange: Exchange, body: dict[str, Any], model: Model) -> Codec:
    if not body.get("model"):
        await model.reachable()  # A model found behind a bare URL has no name until then.
        body["model"] = model.public_name
    codec = await exchange.work(decode, body, model.config.defaults)
    request = codec.request
    exchange.check_choices(request.choices)
    if request.echo and request.n * sum(map(len, request.prompts)) > exchange.limits.body_bytes:
        raise BadRequest(
            "The echoed prompts would be larger than limits.body_bytes.", "echo", "request_too_large"
        )
    return codec


async def answer(
    decode: Decode, exchange: Exchange, body: dict[str, Any], model: Model, keep: Keep | None = None
) -> web.StreamResponse:
    codec = await read_request(decode, exchange, body, model)
    client = _Stream(exchange, codec) if codec.request.stream else _Whole(exchange, codec)
    return await client.serve(model, keep)


class _Client:
    def __init__(self, exchange: Exchange, codec: Codec) -> None:
        self._exchange = exchange
        self._codec = codec
        self.is_large = exchange.is_large
        self.changes = exchange.changes

    def upstream_headers(self) -> CIMultiDict[str]:
        return self._exchange.upstream_headers()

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
            await keep(exchange, self._codec)
        return exchange.reply(whole)

    async def send(self, choice: int, events: list[Event]) -> None:
        self._replies[choice].add(events)


class _Stream(_Client):
    """No status is sent until there is something to send, so that an early failure gets its own."""

    def __init__(self, exchange: Exchange, codec: Codec) -> None:
        super().__init__(exchange, codec)
        self._write: Write | None = None
        self._heard = False
        self._written_at = exchange.started
        self._timer: asyncio.TimerHandle | None = None
        self._ping: asyncio.Task[None] | None = None

    async def serve(self, model: Model, keep: Keep | None) -> web.StreamResponse:
        exchange, codec = self._exchange, self._codec
        if wait := exchange.limits.first_ping_seconds:
            self._timer = asyncio.get_running_loop().call_later(wait, self._keep_alive)
        try:
            exchange.usage = await pipeline.run(codec.request, model, self)
            last = codec.end(exchange.usage)
            if keep:
                await keep(exchange, codec)
        except ApiError as error:
            if exchange.response is None:
                raise
            exchange.error = error
            last = codec.fail(error)
        finally:
            if self._timer:
                self._timer.cancel()
            if self._ping:
                self._ping.cancel()
        assert exchange.response is not None  # Every choice ends with an event.
        await exchange.response.write_eof(last)
        return exchange.response

    async def send(self, choice: int, events: list[Event]) -> None:
        if not self._heard:
            self._heard = True
            self._written_at = self._exchange.first_token = time.monotonic()
            self._keep_alive()
        if events:
            self._written_at = time.monotonic()
            # This waits for a slow reader, and so slows the server down.
            await (self._write or await self._begin())(self._codec.chunks(choice, events))

    async def _begin(self) -> Write:
        headers = self._exchange.reply_headers()
        headers["Content-Type"] = "text/event-stream"
        await self._exchange.begin(200, headers)
        self._write = self._exchange.http.writer.write
        return self._write

    def _keep_alive(self) -> None:
        """Load balancers drop a stream that is silent for long."""
        loop, period = asyncio.get_running_loop(), self._exchange.limits.ping_seconds
        wait = self._written_at + period - time.monotonic()
        if wait <= 0 or not self._heard:
            wait = period
            if self._ping is None or self._ping.done():
                self._ping = loop.create_task(self._send_ping())
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_later(wait, self._keep_alive)

    async def _send_ping(self) -> None:
        with suppress(ConnectionError):
            self._written_at = time.monotonic()
            await (self._write or await self._begin())(PING)
