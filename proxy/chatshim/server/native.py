"""The servers' own generation routes. The prompt policy applies; the dialect stays the server's."""

from functools import partial

from aiohttp import web

from chatshim import pipeline
from chatshim.api.codec import to_json
from chatshim.api.completions import CompletionsCodec
from chatshim.backends.http.body import Body
from chatshim.backends.http.client import parse
from chatshim.backends.http.errors import UpstreamError, malformed_reply
from chatshim.backends.http.lines import Lines
from chatshim.backends.native import NativeExchange
from chatshim.errors import ApiError
from chatshim.request import Request
from chatshim.routing.replica import BACKENDS, Ready
from chatshim.server.exchange import Exchange
from chatshim.server.generate import answer
from chatshim.server.passthrough import UNABLE, Declined, pass_through, sanitize_body
from chatshim.server.stream import Stream

_COPIES = ("n", "n_cmpl")


async def native(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    backend = (await model.pick(Request())).backend
    if exchange.path not in backend.native_paths:
        if exchange.path == "/completions":
            return await answer(CompletionsCodec, exchange, body, model)
        owner = next(name for name, kind in BACKENDS.items() if exchange.path in kind.native_paths)
        message = (
            f"{exchange.path} is a route of {owner}, but this model runs on {backend.capabilities.name}."
        )
        raise ApiError(404, f"{message} Use /v1/completions.", code="not_found")

    await sanitize_body(exchange, backend, body)
    prompts = backend.native(exchange.path, body).prompts
    request = Request(prompts=prompts, upstream_model=model.config.upstream_model)
    copies = [count for field in _COPIES if isinstance(count := body.get(field), int | float)]
    exchange.check_choices(len(request.prompts) * int(max([1, *copies])))
    first, plans = await pipeline.prepare(request, model, exchange.work, must_render=True)
    exchange.changes += [change for plan in plans for change in plan.changes]

    async def send(target: Ready) -> web.StreamResponse:
        upstream, own = target.replica.upstream, target.backend.native(exchange.path, body)
        reply = await upstream.post(
            exchange.path, await own.build_request(plans), exchange.upstream_headers(), once=True
        )
        try:
            exchange.answered(reply.headers)
            content_type = reply.headers.get("Content-Type", "application/json")
            if reply.status == 200 and "event-stream" in content_type:
                headers = partial(exchange.headers_for, content_type)
                with Body(reply, exchange.limits) as events, Stream(exchange, headers) as stream:
                    return await _pass_stream(exchange, own, events, stream)
            data = await upstream.read(reply)
        finally:
            reply.close()
        whole = exchange.reply(
            _restored(own, data) if reply.status == 200 else data, reply.status, content_type
        )
        if reply.status in UNABLE:
            raise Declined(whole)
        return whole

    return await pass_through(exchange, first, send, partial(model.pick, request))


async def _pass_stream(
    exchange: Exchange, own: NativeExchange, events: Body, stream: Stream
) -> web.StreamResponse:
    """Both servers write each event on one line."""
    lines, goes_on = Lines(exchange.limits.event_bytes), True
    try:
        while part := await events.part():
            for line in lines.feed(part):
                field, _, data = line.partition(b":")
                if field not in (b"data", b"error"):
                    continue
                payload = parse(data)
                goes_on = isinstance(payload, dict) and own.goes_on(payload)
                event = b"%b: %b" % (field, _restored(own, data)) if own.echo_key in data else line
                if exchange.response is None:
                    stream.keep_alive()
                await stream.write(event + b"\n\n")
        if goes_on:
            raise malformed_reply("ended before the generation did")
    except UpstreamError as fault:
        if exchange.response is None:
            raise
        exchange.error = fault
        return await stream.end(b"data: %b\n\n" % to_json(own.failure(fault)))
    return await stream.end()


def _restored(own: NativeExchange, data: bytes) -> bytes:
    payload = parse(data)
    for item in payload if isinstance(payload, list) else [payload]:
        if isinstance(item, dict):
            own.restore(item)
    return to_json(payload)
