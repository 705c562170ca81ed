"""A relayed body: JSON or a form, which may name a model, or anything else, which is streamed."""

import codecs
import re
from collections.abc import AsyncIterator
from typing import Any

from multidict import CIMultiDict

from chatshim.api.body import read_json
from chatshim.api.codec import to_json
from chatshim.backends.base import Backend
from chatshim.errors import ApiError
from chatshim.server.exchange import Exchange
from chatshim.server.passing import screened

JSON_ONLY = frozenset(
    {"/infill", "/apply-template", "/invocations", "/vertex", "/api/chat", "/api/generate"}
    | {"/v1/messages", "/v1/messages/count_tokens"}
)
"""Their bodies must be JSON, so that none gets past the crash screen in another form."""

_DECOMPRESSED = frozenset({"gzip", "deflate", "br", "zstd"})
_FORM_MODEL = re.compile(
    rb'\r\n(?i:content-disposition: *form-data; *name=)(?:"model"|model)\r\n'
    rb"(?:[^\r]{1,200}\r\n){0,3}\r\n([^\r]{0,1024})\r\n--"
)


class RelayedBody:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._data = b""
        self._json: dict[str, Any] | None = None
        self._field: re.Match[bytes] | None = None
        self.is_whole = True
        """Otherwise the rest is still to come from the client, and can be sent only once."""
        self.fault: ApiError | None = None
        """Why that rest did not arrive."""

    async def read(self) -> object:
        """Reads as much as may name a model, and returns that name."""
        exchange, http = self._exchange, self._exchange.http
        if not http.body_exists:
            return None
        encoding = http.headers.get("Content-Encoding", "identity").lower()
        if encoding not in _DECOMPRESSED and encoding != "identity":
            raise ApiError(
                415, "The Content-Encoding is not supported. Use gzip.", code="unsupported_encoding"
            )

        self._data = await exchange.read_chunk()
        must_parse = exchange.path in JSON_ONLY
        may_be_json = must_parse or self._data.lstrip(codecs.BOM_UTF8 + b" \t\r\n")[:1] in (b"{", b"")
        is_form = http.content_type == "multipart/form-data"
        if may_be_json or encoding in _DECOMPRESSED:
            self._data = await exchange.read_body(self._data)
        elif is_form:
            await self._read_up_to_limit()
        else:
            self.is_whole = http.content.at_eof()

        if may_be_json:
            try:
                self._json = await exchange.work(read_json, self._data, exchange.limits.nesting)
                return self._json.get("model")
            except ApiError as error:
                if must_parse or error.code != "invalid_json":
                    raise
        self._field = _FORM_MODEL.search(self._data) if is_form else None
        return self._field and self._field[1].decode(errors="replace")

    async def _read_up_to_limit(self) -> None:
        """A form's `model` may come after its file."""
        exchange, parts, size = self._exchange, [self._data], len(self._data)
        while size <= exchange.limits.body_bytes and (part := await exchange.read_chunk()):
            parts.append(part)
            size += len(part)
        self._data, self.is_whole = b"".join(parts), exchange.http.content.at_eof()

    async def for_server(
        self, backend: Backend, headers: CIMultiDict[str]
    ) -> bytes | AsyncIterator[bytes] | None:
        data = self._data
        if self._json is not None:
            body = dict(self._json)
            if body.get("model"):
                body["model"] = backend.model
            if await screened(self._exchange, backend, body) or body != self._json:
                data = await self._exchange.work(to_json, body)
        elif self._field:
            data = data[: self._field.start(1)] + backend.model.encode() + data[self._field.end(1) :]
        if self.is_whole:
            return data or None
        if length := self._exchange.http.content_length:
            headers["Content-Length"] = str(length - len(self._data) + len(data))
        return self._followed_by_rest(data)

    async def _followed_by_rest(self, start: bytes) -> AsyncIterator[bytes]:
        yield start
        try:
            while part := await self._exchange.read_chunk():
                yield part
        except ApiError as error:
            self.fault = error
            raise
