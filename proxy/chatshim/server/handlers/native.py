"""Serves the servers' own generation routes. The prompt policy applies, but the API stays the server's."""

from contextlib import closing, suppress
from functools import partial

from aiohttp import web

from chatshim import pipeline
from chatshim.api.codec import to_json
from chatshim.api.completions import CompletionsCodec
from chatshim.api.overrides import native_request, without_overridden
from chatshim.backends.http.body import Body
from chatshim.backends.http.client import Json, parse
from chatshim.backends.http.errors import UpstreamError, malformed_reply
from chatshim.backends.http.sse import EventSplitter
from chatshim.backends.native import NativeExchange
from chatshim.backends.registry import BACKENDS
from chatshim.errors import ApiError
from chatshim.request import Request
from chatshim.routing.model import Model
from chatshim.routing.replica import Ready
from chatshim.server.exchange import Exchange
from chatshim.server.fallback import calls_for_fallback, with_fallback
from chatshim.server.handlers.generate import answer
from chatshim.server.passthrough import UNABLE, Declined, pass_through, sanitize_body
from chatshim.server.stream import Stream


async def native(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    if exchange.path == "/completions":
        with suppress(ApiError):
            await model.reachable()  # Only then is its kind of server known.
        if not any(one.backend and exchange.path in one.backend.native_paths for one in model.replicas):
            # This is OpenAI's route, from a client whose base URL lacks /v1.
            return await answer(CompletionsCodec, exchange, body, model)
    return await answer_natively(exchange, exchange.path, body, model)


async def answer_natively(
    exchange: Exchange, path: str, body: Json, model: Model, suffix: str | None = None
) -> web.StreamResponse:
    """Sends the body to the server's `path`, with planned prompts. A `suffix` has the middle filled in."""
    return await with_fallback(exchange, model, body, partial(_attempt, exchange, path, suffix))


async def _attempt(
    exchange: Exchange, path: str, suffix: str | None, model: Model, body: Json
) -> web.StreamResponse:
    backend = (await model.pick(Request())).backend
    if path not in backend.native_paths:
        owner = next(name for name, kind in BACKENDS.items() if path in kind.native_paths)
        message = (
            f"{exchange.path} is a route of {owner}, but this model runs on {backend.capabilities.name}."
        )
        if _has_fallen_back(exchange):
            raise UpstreamError(404, message, code="not_found")
        raise ApiError(404, f"{message} Use /v1/completions.", code="not_found")

    body = await exchange.work(without_overridden, body, model.config)
    await sanitize_body(exchange, backend, body)
    given = backend.native(path, body)
    request = native_request(model.config, given.max_tokens)
    request.prompts, request.suffix = given.prompts, suffix
    request.upstream_model = model.config.upstream_model
    exchange.check_choices(len(given.prompts) * given.choices_per_prompt)
    first, plans = await pipeline.prepare(request, model, exchange.work, must_render=True)
    exchange.changes += [change for plan in plans for change in plan.changes]
    if exchange.capture:
        for choice in range(len(plans) * given.choices_per_prompt):
            exchange.capture.begin(plans[choice // given.choices_per_prompt], choice)

    async def send(target: Ready) -> web.StreamResponse:
        upstream, route = target.backend.upstream, target.backend.native(path, body)
        planned, headers = await route.build_request(plans), exchange.upstream_headers()
        with closing(await upstream.post(path, planned, headers, once=True)) as reply:
            exchange.answered(reply.headers)
            content_type = reply.headers.get("Content-Type", "application/json")
            if reply.status == 200 and "event-stream" in content_type:
                stream = Stream(exchange, partial(exchange.headers_for, content_type))
                with Body(reply, exchange.limits) as events, stream:
                    return await _pass_stream(exchange, route, events, stream)
            data = await upstream.read(reply)
        if reply.status != 200 and (exchange.fallbacks or _has_fallen_back(exchange)):
            error = target.backend.error({"error": data.decode(errors="replace")}, reply.status)
            if calls_for_fallback(error):
                raise error
        if reply.status == 200:
            _record(exchange, route, payload := parse(data))
            data = _restored(exchange, route, payload)
        whole = exchange.reply(data, reply.status, content_type)
        if reply.status in UNABLE:
            raise Declined(whole)
        return whole

    return await pass_through(exchange, first, send, partial(model.pick, request))


async def _pass_stream(
    exchange: Exchange, route: NativeExchange, events: Body, stream: Stream
) -> web.StreamResponse:
    """Passes a stream on event by event, and ends it with an error event if it breaks off."""
    splitter, is_finished = EventSplitter(exchange.limits.event_bytes), False
    try:
        while part := await events.part():
            for field, data in splitter.feed(part):
                _record(exchange, route, payload := parse(data))
                is_finished = not (isinstance(payload, dict) and route.expects_more(payload))
                if route.echo_key in data:
                    data = b" " + _restored(exchange, route, payload)
                if exchange.response is None:
                    exchange.fallbacks.clear()
                    stream.keep_alive()
                await stream.write(b"%b:%b\n\n" % (field, data))
        if not is_finished:
            raise malformed_reply("ended before the generation did")
    except UpstreamError as error:
        if exchange.response is None:
            raise
        exchange.error = error
        return await stream.end(b"data: %b\n\n" % to_json(route.error_event(error)))
    return await stream.end()


def _record(exchange: Exchange, route: NativeExchange, payload: object) -> None:
    if exchange.capture:
        for result in _results(payload):
            exchange.capture.add_unparsed(*route.generated(result))


def _restored(exchange: Exchange, route: NativeExchange, payload: object) -> bytes:
    """Returns a payload as JSON, with the client's own prompts wherever it echoes the planned ones."""
    for result in _results(payload):
        route.restore_prompt(result)
        if "model" in result and exchange.model and _has_fallen_back(exchange):
            result["model"] = exchange.model.public_name
    return to_json(payload)


def _has_fallen_back(exchange: Exchange) -> bool:
    return "fallback" in exchange.rules


def _results(payload: object) -> list[Json]:
    """Returns the objects in a payload, which is one result or a list of them."""
    return [item for item in (payload if isinstance(payload, list) else [payload]) if isinstance(item, dict)]
