"""Every other path: passed on and streamed, with only `model` changed."""

from typing import Any

import aiohttp
from aiohttp import web

from chatshim.backends.body import Body
from chatshim.backends.faults import UpstreamFault
from chatshim.backends.replica import Reachable
from chatshim.backends.transport import Link
from chatshim.server.exchange import Exchange
from chatshim.server.headers import HOP_BY_HOP, RELAYED_REQUEST
from chatshim.server.passing import UNABLE, Declined, pass_through
from chatshim.server.relayed_body import RelayedBody
from chatshim.server.stream import Stream

_AS_SENT: dict[str, Any] = {
    "auto_decompress": False,
    "skip_auto_headers": ("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
}

_STATELESS_POSTS = (
    *("/embedding", "/embeddings", "/embed", "/pooling", "/classify", "/score", "/rerank", "/reranking"),
    *("/tokenize", "/detokenize", "/chat_tokenize", "/apply-template", "/count_tokens", "/render"),
    *("/infill", "/invocations", "/v1/messages", "/audio/transcriptions", "/audio/translations"),
)
"""The ends of the paths on which servers only compute an answer."""


def _may_change_state(exchange: Exchange) -> bool:
    if exchange.http.method == "POST":
        return not exchange.path.endswith(_STATELESS_POSTS)
    return exchange.http.method not in ("GET", "HEAD", "OPTIONS")


async def relay(exchange: Exchange) -> web.StreamResponse:
    body, http = RelayedBody(exchange), exchange.http
    in_query = next(filter(None, http.query.getall("model", ())), None)
    model = await exchange.find_model(await body.read() or in_query)
    changes_state = _may_change_state(exchange)
    # What cannot be sent again must not risk a stale connection.
    options = {**_AS_SENT, "once": True, "reuse": not changes_state}

    async def send(target: Reachable) -> web.StreamResponse:
        link, backend = target.replica.link, target.backend
        url = http.rel_url.update_query(model=backend.model) if in_query else http.rel_url
        headers = exchange.upstream_headers(RELAYED_REQUEST)
        data = await body.for_server(backend, headers)
        try:
            reply = await link.send(http.method, link.url(url.raw_path_qs), headers, data, **options)
        except UpstreamFault as fault:
            raise body.fault or fault from None
        try:
            return await _pass_on(exchange, link, reply)
        finally:
            reply.close()

    first = await model.reachable()
    return await pass_through(
        exchange, first, send, model.reachable, can_resend=body.is_whole, changes_state=changes_state
    )


async def preflight(exchange: Exchange) -> web.StreamResponse:
    """The server decides which pages may call it. It is asked without a key, as the browser asks."""
    exchange.route = "preflight"
    link = (await exchange.gateway.catalog.first.reachable()).replica.link
    url, headers = link.url(exchange.http.rel_url.raw_path), exchange.upstream_headers(RELAYED_REQUEST)
    async with await link.send("OPTIONS", url, headers, None, own_key=False) as reply:
        exchange.answered(reply.headers)
        return exchange.reply(b"", reply.status, "text/plain")


async def _pass_on(exchange: Exchange, link: Link, reply: aiohttp.ClientResponse) -> web.StreamResponse:
    exchange.answered(reply.headers)
    headers = exchange.reply_headers(HOP_BY_HOP)
    if "Location" in headers:
        headers["Location"] = link.as_path(headers["Location"])
    if reply.status in UNABLE:
        raise Declined(web.Response(body=await link.read(reply), status=reply.status, headers=headers))

    with Body(reply, exchange.limits) as body, Stream(exchange, lambda: headers, reply.status) as stream:
        part = await body.part()
        if reply.content.at_eof() and exchange.http.method != "HEAD":
            return web.Response(body=part, status=reply.status, headers=headers)
        if "event-stream" in headers.get("Content-Type", "") and not (
            "Content-Encoding" in headers or "Content-Length" in headers
        ):
            stream.keep_alive()
        while part:
            stream.takes_ping = part.endswith((b"\n\n", b"\r\n\r\n"))
            await stream.write(part)
            part = await body.part()
        return await stream.end()
