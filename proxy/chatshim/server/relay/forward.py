"""Sends a request on to a model server and streams its reply back. Only the names of models are changed."""

from contextlib import closing
from typing import Any

import aiohttp
from aiohttp import web

from chatshim.backends.http.body import Body
from chatshim.backends.http.client import UpstreamClient
from chatshim.backends.http.errors import UpstreamError
from chatshim.errors import ApiError
from chatshim.routing.model import Model
from chatshim.routing.replica import Reachable
from chatshim.server.exchange import Exchange
from chatshim.server.headers import FILTERED_REPLY, HOP_BY_HOP, RELAYED_REQUEST
from chatshim.server.passthrough import UNABLE, Declined, pass_through
from chatshim.server.relay.paths import EMBEDDING_PATH, check_path, may_change_state
from chatshim.server.relay.reply_body import ReplyFilter, reply_filter
from chatshim.server.relay.request_body import RelayedBody, named_model, read_relayed_body, with_model
from chatshim.server.relay.usage import UsageScanner
from chatshim.server.stream import Stream

_NO_ADDED_HEADERS: dict[str, Any] = {
    "skip_auto_headers": ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
}


async def relay(exchange: Exchange) -> web.StreamResponse:
    return await relay_to(exchange, *await read_relayed(exchange))


async def read_relayed(exchange: Exchange) -> tuple[RelayedBody, Model]:
    """Returns the body, and the model that it or the query names."""
    body = await read_relayed_body(exchange)
    exchange.key.check_adapter(body.fields)
    body.model = body.model or named_model([*exchange.http.query.items()])
    return body, await exchange.find_model(body.model)


async def relay_to(exchange: Exchange, body: RelayedBody, model: Model) -> web.StreamResponse:
    http, query = exchange.http, [*exchange.http.query.items()]
    changes_state = may_change_state(exchange)
    # What cannot be sent again must not risk a stale connection.
    options = {**_NO_ADDED_HEADERS, "once": True, "reuse": not changes_state}

    async def send(target: Reachable) -> web.StreamResponse:
        upstream, backend = target.replica.upstream, target.backend
        check_path(exchange, backend)
        # The query is encoded afresh, since a server may find `model` in escapes such as `%u006dodel`.
        url = upstream.url(http.rel_url.with_query(with_model(query, backend.model)).raw_path_qs)
        headers = exchange.upstream_headers(RELAYED_REQUEST)
        data = await body.for_server(backend, headers)
        name_filter = reply_filter(exchange, target, body.model)
        scanner = UsageScanner() if EMBEDDING_PATH.fullmatch(exchange.path) else None
        if name_filter or scanner:
            headers.popall("Accept-Encoding", None)
        try:
            reply = await upstream.send(
                http.method, url, headers, data, auto_decompress=bool(name_filter), **options
            )
        except UpstreamError as error:
            raise body.error or error from None
        with closing(reply):
            return await _stream_reply(exchange, upstream, reply, name_filter, scanner)

    first = await model.reachable()
    return await pass_through(
        exchange, first, send, model.reachable, can_resend=body.is_whole, changes_state=changes_state
    )


async def relay_public(exchange: Exchange) -> web.StreamResponse:
    """Relays a request that has no key to a public path of the first model's server."""
    upstream, reply = await _send_without_key(exchange, exchange.gateway.catalog.first)
    with closing(reply):
        try:
            return await _stream_reply(exchange, upstream, reply)
        except Declined as declined:
            return declined.response


async def preflight(exchange: Exchange) -> web.StreamResponse:
    """Answers a CORS preflight. It names no model, so any server that allows the page may answer."""
    exchange.route, gateway = "preflight", exchange.gateway
    has_choice = len(gateway.catalog.configured) > 1
    allowing = await gateway.cors.allowing(exchange.origin) if exchange.origin and has_choice else {}
    model = next((model for model in allowing if model.is_ready), gateway.catalog.first)
    _, reply = await _send_without_key(exchange, model)
    async with reply:
        exchange.answered(reply.headers)
        return exchange.reply(b"", reply.status, "text/plain")


async def _send_without_key(
    exchange: Exchange, model: Model
) -> tuple[UpstreamClient, aiohttp.ClientResponse]:
    """Sends the request's method, path and headers, but neither its query nor its body."""
    http = exchange.http
    try:
        target = await model.reachable()
    except ApiError as error:  # Its message names the model, which is not for a client without a key.
        message = "The model server is not ready; /chatshim/status says why."
        raise ApiError(error.status, message, code=error.code, headers=error.headers) from None
    check_path(exchange, target.backend)
    upstream = target.replica.upstream
    url, headers = upstream.url(http.rel_url.raw_path), exchange.upstream_headers(RELAYED_REQUEST)
    exchange.cors_headers = {}  # The server's own headers are the whole answer.
    reply = await upstream.send(
        http.method, url, headers, None, own_key=False, auto_decompress=False, **_NO_ADDED_HEADERS
    )
    return upstream, reply


async def _stream_reply(
    exchange: Exchange,
    upstream: UpstreamClient,
    reply: aiohttp.ClientResponse,
    name_filter: ReplyFilter | None = None,
    scanner: UsageScanner | None = None,
) -> web.StreamResponse:
    """Streams the reply to the client. If there is a `name_filter`, the reply has been decompressed."""
    exchange.answered(reply.headers)
    headers = exchange.reply_headers(FILTERED_REPLY if name_filter else HOP_BY_HOP)
    if "Location" in headers:
        headers["Location"] = upstream.as_path(headers["Location"])
    if reply.status in UNABLE:
        raise Declined(web.Response(body=await upstream.read(reply), status=reply.status, headers=headers))
    if name_filter and not (reply.status == 200 and name_filter.applies_to(reply.content_type)):
        name_filter = None

    with Body(reply, exchange.limits) as body, Stream(exchange, lambda: headers, reply.status) as stream:
        part = await body.part()
        if "event-stream" in reply.content_type and not (
            "Content-Encoding" in headers or "Content-Length" in headers
        ):
            stream.keep_alive()
        while True:
            is_last = reply.content.at_eof()
            if scanner:
                scanner.feed(part)
                exchange.usage = scanner.usage
            if name_filter:
                part = name_filter.feed(part, is_last=is_last)
            if is_last and exchange.response is None and exchange.http.method != "HEAD":
                return web.Response(body=part, status=reply.status, headers=headers)
            if is_last:
                return await stream.end(part)
            if part:
                stream.takes_ping = part.endswith((b"\n\n", b"\r\n\r\n"))
                await stream.write(part)
            part = await body.part()
