"""Every other path: passed on and streamed, with only `model` changed."""

from functools import partial
from typing import Any

import aiohttp
from aiohttp import web

from chatshim.backends.replica import Reachable
from chatshim.backends.transport import Link, UpstreamFault, next_part
from chatshim.server.exchange import Exchange
from chatshim.server.headers import HOP_BY_HOP, RELAYED_REQUEST
from chatshim.server.passing import UNABLE, Declined, pass_through, with_pings
from chatshim.server.relayed_body import RelayedBody

_AS_SENT: dict[str, Any] = {
    "auto_decompress": False,
    "skip_auto_headers": ("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
}


async def relay(exchange: Exchange) -> web.StreamResponse:
    body, http = RelayedBody(exchange), exchange.http
    in_query = next(filter(None, http.query.getall("model", ())), None)
    model = await exchange.find_model(await body.read() or in_query)

    async def send(target: Reachable) -> web.StreamResponse:
        link, backend = target.replica.link, target.backend
        url = http.rel_url.update_query(model=backend.model) if in_query else http.rel_url
        headers = exchange.upstream_headers(RELAYED_REQUEST)
        data = await body.for_server(backend, headers)
        try:
            reply = await link.send(http.method, link.url(url.raw_path_qs), headers, data, **_AS_SENT)
        except UpstreamFault as fault:
            raise body.fault or fault from None
        try:
            return await _pass_on(exchange, link, reply)
        finally:
            reply.close()

    first = await model.reachable()
    return await pass_through(exchange, first, send, model.reachable, can_resend=body.is_whole)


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

    read = partial(next_part, reply)
    part = await read()
    if reply.content.at_eof() and exchange.http.method != "HEAD":
        return web.Response(body=part, status=reply.status, headers=headers)
    takes_pings = "event-stream" in headers.get("Content-Type", "") and not (
        "Content-Encoding" in headers or "Content-Length" in headers
    )
    response = await exchange.begin(reply.status, headers)
    while part:
        await response.write(part)
        between_events = takes_pings and part.endswith((b"\n\n", b"\r\n\r\n"))
        part = await (with_pings(exchange, read) if between_events else read())
    return response
