"""Every other path: passed on and streamed, with only `model` changed."""

import asyncio
import codecs
import re
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from chatshim.api.body import read_json
from chatshim.api.codec import to_json
from chatshim.backends.base import Backend
from chatshim.backends.replica import Replica
from chatshim.backends.transport import Link, UpstreamFault, next_part
from chatshim.errors import ApiError
from chatshim.server.exchange import Exchange
from chatshim.server.headers import HOP_BY_HOP, RELAYED_REQUEST

# Their bodies are always read as JSON, so that none gets past the crash screen in another form.
GENERATING = frozenset(
    {"/infill", "/apply-template", "/invocations", "/vertex", "/api/chat", "/api/generate"}
    | {"/v1/messages", "/v1/messages/count_tokens"}
)
_FORM_MODEL = re.compile(
    rb'(?i:\r\ncontent-disposition: form-data); name="model"\r\n(?:[^\r]+\r\n){0,3}\r\n([^\r]*)\r\n--'
)


class _Body:
    """A request's body: JSON or a form, which may name a model, or anything else, which is streamed."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._data = b""
        self._json: dict[str, Any] | None = None
        self._field: re.Match[bytes] | None = None
        self.is_whole = True

    async def read(self) -> object:
        """Returns the name of the model, if the body has one."""
        exchange, http = self._exchange, self._exchange.http
        if not http.body_exists:
            return None
        start = await exchange.read_chunk()
        must_parse = exchange.path in GENERATING
        is_form = (
            http.content_type == "multipart/form-data"
            and 0 < (http.content_length or 0) <= exchange.limits.body_bytes
        )
        self.is_whole = must_parse or is_form or start.lstrip(codecs.BOM_UTF8 + b" \t\r\n")[:1] in (b"{", b"")
        self._data = await exchange.read_body(start) if self.is_whole else start
        if is_form and not must_parse:
            self._field = _FORM_MODEL.search(self._data)
            return self._field and self._field[1].decode(errors="replace")
        if self.is_whole:
            try:
                self._json = await exchange.work(read_json, self._data, exchange.limits.nesting)
            except ApiError as error:
                if must_parse or error.code != "invalid_json":
                    raise
        return self._json and self._json.get("model")

    async def for_server(
        self, backend: Backend, headers: CIMultiDict[str]
    ) -> bytes | AsyncIterator[bytes] | None:
        http = self._exchange.http
        if not self.is_whole:
            if http.content_length and "Content-Encoding" not in http.headers:
                headers["Content-Length"] = str(http.content_length)
            return self._stream()
        if self._field:
            return (
                self._data[: self._field.start(1)] + backend.model.encode() + self._data[self._field.end(1) :]
            )
        if self._json is None:
            return self._data or None
        body = dict(self._json)
        if body.get("model"):
            body["model"] = backend.model
        changed = await screened(self._exchange, backend, body)
        return await self._exchange.work(to_json, body) if changed or body != self._json else self._data

    async def _stream(self) -> AsyncIterator[bytes]:
        yield self._data
        while part := await self._exchange.read_chunk():
            yield part


async def screened(exchange: Exchange, backend: Backend, body: dict[str, Any]) -> bool:
    """Puts a client's own body through the crash screen. Returns whether that mended anything."""
    if exchange.is_large or not backend.grammar_fields.isdisjoint(body):
        changes = await asyncio.to_thread(backend.screen, body)
    else:
        changes = backend.screen(body)
    exchange.changes += changes
    return bool(changes)


async def relay(exchange: Exchange) -> web.StreamResponse:
    body = _Body(exchange)
    url = exchange.http.rel_url
    model = await exchange.find_model(await body.read() or url.query.get("model"))
    tried: list[Replica] = []
    while True:
        replica, backend = await model.reachable(tried)
        target = url.update_query(model=backend.model) if url.query.get("model") else url
        headers = exchange.upstream_headers(RELAYED_REQUEST)
        data = await body.for_server(backend, headers)
        replica.in_flight += 1
        try:
            link = replica.link
            reply = await link.send(
                exchange.http.method, link.url(target.raw_path_qs), headers, data, auto_decompress=False
            )
            return await _pass_on(exchange, link, reply)
        except UpstreamFault as fault:
            replica.failed(fault)
            tried.append(replica)
            if exchange.response is not None or not body.is_whole or len(tried) == len(model.replicas):
                raise
        finally:
            replica.in_flight -= 1


async def preflight(exchange: Exchange) -> web.StreamResponse:
    """The server decides which pages may call it. It is asked without a key, as the browser asks."""
    exchange.route = "preflight"
    link = (await exchange.gateway.catalog.first.reachable())[0].link
    headers = exchange.upstream_headers(RELAYED_REQUEST)
    async with await link.send(
        "OPTIONS", link.url(exchange.http.rel_url.raw_path), headers, None, own_key=False
    ) as reply:
        exchange.answered(reply.headers)
        return exchange.reply(b"", reply.status, "text/plain")


async def _pass_on(exchange: Exchange, link: Link, reply: aiohttp.ClientResponse) -> web.StreamResponse:
    try:
        part = await next_part(reply)
        exchange.answered(reply.headers)
        headers = exchange.reply_headers(HOP_BY_HOP)
        if "Location" in headers:
            headers["Location"] = link.as_path(headers["Location"])
        if reply.content.at_eof() and exchange.http.method != "HEAD":
            return web.Response(body=part, status=reply.status, headers=headers)
        response = await exchange.begin(reply.status, headers)
        while part:
            await response.write(part)
            part = await next_part(reply)
        return response
    finally:
        reply.close()
