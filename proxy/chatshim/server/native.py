"""The servers' own generation routes. The prompt policy applies; the dialect stays the server's."""

import aiohttp
from aiohttp import web

from chatshim import pipeline
from chatshim.api.codec import to_json
from chatshim.api.completions import CompletionsCodec
from chatshim.backends.base import NativeExchange
from chatshim.backends.replica import BACKENDS, Ready
from chatshim.backends.transport import Lines, garbled, parse
from chatshim.errors import ApiError
from chatshim.request import Request
from chatshim.server.exchange import Exchange
from chatshim.server.generate import answer
from chatshim.server.relay import screened


async def native(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    backend = (await model.pick(str)).backend
    if exchange.path not in backend.native_paths:
        if exchange.path == "/completions":
            return await answer(CompletionsCodec, exchange, body, model)
        owner = next(name for name, kind in BACKENDS.items() if exchange.path in kind.native_paths)
        message = f"{exchange.path} is a route of {owner}, but this model runs on {backend.abilities.name}."
        raise ApiError(404, f"{message} Use /v1/completions.", code="not_found")

    await screened(exchange, backend, body)
    own = backend.native(body)
    exchange.check_choices(len(own.prompts))
    target, plans = await pipeline.prepare(
        Request(prompts=own.prompts), model, exchange.is_large, must_render=True
    )
    exchange.changes += [change for plan in plans for change in plan.changes]

    async def send(target: Ready) -> web.StreamResponse:
        own = target.backend.native(body)
        reply = await target.replica.link.post(
            exchange.path, await own.lower(plans), exchange.upstream_headers()
        )
        try:
            exchange.answered(reply.headers)
            return await _pass_on(exchange, own, reply, target)
        finally:
            reply.close()

    return await pipeline.on_some_replica(
        model, target, plans[0].request, send, lambda: exchange.response is not None, exchange.changes
    )


async def _pass_on(
    exchange: Exchange, own: NativeExchange, reply: aiohttp.ClientResponse, target: Ready
) -> web.StreamResponse:
    content_type = reply.headers.get("Content-Type", "application/json")
    if "event-stream" not in content_type:
        data = await target.replica.link.read(reply)
        return exchange.reply(
            _restored(own, data) if reply.status == 200 else data, reply.status, content_type
        )

    headers = exchange.reply_headers()
    headers["Content-Type"] = content_type
    stream = Lines(reply, exchange.limits.event_bytes)
    while (lines := await stream.read()) is not None:
        for place, line in enumerate(lines):
            if own.echo_key in line and line.startswith(b"data:"):
                lines[place] = b"data: " + _restored(own, line[5:])
        if lines:
            response = (
                exchange.response
                if exchange.response is not None
                else await exchange.begin(reply.status, headers)
            )
            await response.write(b"\n".join([*lines, b""]))
    if exchange.response is None:
        raise garbled("ended before the generation did")
    return exchange.response


def _restored(own: NativeExchange, data: bytes) -> bytes:
    payload = parse(data)
    for item in payload if isinstance(payload, list) else [payload]:
        if isinstance(item, dict):
            own.restore(item)
    return to_json(payload)
