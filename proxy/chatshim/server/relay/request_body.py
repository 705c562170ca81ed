"""Finds and replaces the model's name in a relayed request's body, which may be JSON or a form.

A server must never read a model's name that chatshim has not. So every name that is found is replaced, and a
body that cannot be read is refused if it may hold one. Any other body is streamed unchanged. A request for a
LoRA adapter always gets the name, since the base model would answer without it.
"""

import codecs
import re
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

from multidict import CIMultiDict

from chatshim.api.body import read_json
from chatshim.api.codec import to_json
from chatshim.backends.base import Backend
from chatshim.backends.model_list import is_lora_adapter
from chatshim.errors import ApiError, BadRequest
from chatshim.server.exchange import Exchange
from chatshim.server.passthrough import sanitize_body
from chatshim.server.relay.multipart import MAX_PARTS, ModelField, MultipartScanner
from chatshim.server.relay.paths import FOREIGN_GENERATION_PATHS

JSON_ONLY = frozenset({"/infill", "/apply-template", "/invocations", *FOREIGN_GENERATION_PATHS})
"""Their bodies must be JSON, so that none evades `sanitize_body` or the policy in another format."""
MAX_URLENCODED_BYTES = 1024 * 1024

_DECOMPRESSED = frozenset({"gzip", "deflate", "br", "zstd"})
# Python's JSON reader, which vLLM uses, also takes UTF-16 and UTF-32.
_BEFORE_JSON = codecs.BOM_UTF8 + codecs.BOM_UTF32 + b" \t\r\n"
_MODEL_OR_ESCAPED_LETTER = (b"model", b"\\u004", b"\\u006", b"%4", b"%6", b"%u")


class RelayedBody:
    """A body that is passed on as it came. Its subclasses are the kinds in which a model can be named."""

    def __init__(self, exchange: Exchange, data: bytes = b"") -> None:
        self._exchange = exchange
        self.data = data
        """What has been read of the body, unless it is a multipart form."""
        self._replaced_bytes = len(data)
        """How much of the client's body `_renamed` stands for."""
        self.model: object = None
        """The name that the client gave."""
        self.fields: dict[str, Any] = {}
        """The body, if it is a JSON object."""
        self.is_whole = exchange.http.content.at_eof()
        """If not, the rest is still to come from the client, and the request can be sent only once."""
        self.error: ApiError | None = None
        """Why the rest of the body could not be passed on."""

    async def for_server(
        self, backend: Backend, headers: CIMultiDict[str]
    ) -> bytes | AsyncIterator[bytes] | None:
        """Returns the body with the server's name for the model, and makes `headers` fit it."""
        start = await self._renamed(backend, headers)
        if self.is_whole:
            return start or None
        if length := self._exchange.http.content_length:
            headers["Content-Length"] = str(length - self._replaced_bytes + len(start))
        return self._followed_by_rest(start, backend)

    async def _renamed(self, backend: Backend, headers: CIMultiDict[str]) -> bytes:
        return self.data

    async def _rest(self, backend: Backend) -> AsyncIterator[bytes]:
        while part := await self._exchange.read_chunk():
            yield part

    async def _followed_by_rest(self, start: bytes, backend: Backend) -> AsyncIterator[bytes]:
        yield start
        try:
            async for part in self._rest(backend):
                yield part
        except ApiError as error:
            self.error = error
            raise


class _Json(RelayedBody):
    def __init__(self, exchange: Exchange, data: bytes, fields: dict[str, Any]) -> None:
        super().__init__(exchange, data)
        self.fields = fields
        self._model_keys = [key for key in fields if is_model_key(key)]
        self.model = next(filter(None, map(fields.get, self._model_keys)), None)

    async def _renamed(self, backend: Backend, headers: CIMultiDict[str]) -> bytes:
        if re.search("multipart/|urlencoded", _content_type(self._exchange)):
            headers["Content-Type"] = "application/json"  # llama.cpp would look in it for form fields too.
        body = self.fields | {key: backend.model for key in self._model_keys if self.fields[key]}
        if is_lora_adapter(backend.model_entry):
            body["model"] = backend.model
        # Encoding it again also removes a repeated key, of which a server might read the other.
        if await sanitize_body(self._exchange, backend, body) or self._model_keys or "model" in body:
            return await self._exchange.work(to_json, body)
        return self.data


class _UnreadableJson(RelayedBody):
    """JSON that chatshim cannot parse, though a more lenient server might. It names no model."""

    def __init__(self, exchange: Exchange, data: bytes, error: ApiError) -> None:
        super().__init__(exchange, data)
        self._reason = error.message

    async def _renamed(self, backend: Backend, headers: CIMultiDict[str]) -> bytes:
        if is_lora_adapter(backend.model_entry):
            raise BadRequest(self._reason, code="invalid_json")
        return self.data


class _UrlEncoded(RelayedBody):
    def __init__(self, exchange: Exchange, data: bytes) -> None:
        super().__init__(exchange, data)
        self._fields: list[tuple[str, str]] = []
        if _may_name_model(data):
            if len(data) > MAX_URLENCODED_BYTES or data.count(b"&") >= MAX_PARTS:
                message = f"A URL-encoded form can have {MAX_PARTS} fields and {MAX_URLENCODED_BYTES} bytes."
                raise BadRequest(f"{message} Is the Content-Type right?", code="invalid_form")
            self._fields = parse_qsl(data.decode(errors="replace"), keep_blank_values=True)
        self.model = named_model(self._fields)

    async def _renamed(self, backend: Backend, headers: CIMultiDict[str]) -> bytes:
        data = self.data
        if self._fields:
            data = (await self._exchange.work(urlencode, with_model(self._fields, backend.model))).encode()
        if is_lora_adapter(backend.model_entry) and not self.model:
            data += b"&" + urlencode({"model": backend.model}).encode()
        return data


class _Multipart(RelayedBody):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._scanner = MultipartScanner(", ".join(exchange.http.headers.getall("Content-Type")))
        self._pieces: list[bytes | ModelField] = []

    async def read(self, chunk: bytes) -> None:
        """Reads on from `chunk` up to the limit on bodies, since `model` may come after a file."""
        exchange, size = self._exchange, len(chunk)
        while True:
            self.is_whole = exchange.http.content.at_eof()
            self._pieces += await exchange.work(self._scanner.feed, chunk, is_last=self.is_whole)
            if self.is_whole or size > exchange.limits.body_bytes:
                break
            size += len(chunk := await exchange.read_chunk())
        self._replaced_bytes = sum(len(_as_sent(piece)) for piece in self._pieces)
        names = [piece.value for piece in self._pieces if isinstance(piece, ModelField)]
        self.model = next(filter(None, names), b"").decode(errors="replace")

    async def _renamed(self, backend: Backend, headers: CIMultiDict[str]) -> bytes:
        added = self._scanner.model_part() if is_lora_adapter(backend.model_entry) and not self.model else []
        name = backend.model.encode()
        return b"".join(name if isinstance(piece, ModelField) else piece for piece in added + self._pieces)

    async def _rest(self, backend: Backend) -> AsyncIterator[bytes]:
        """Streams the rest. The body's length has been sent by now, so a name can no longer be replaced."""
        is_last = False
        while not is_last:
            chunk = await self._exchange.read_chunk()
            is_last = not chunk
            pieces = self._scanner.feed(chunk, is_last=is_last)
            if {piece.value for piece in pieces if isinstance(piece, ModelField)} - {backend.model.encode()}:
                message = "A form's 'model' must come within limits.body_bytes. Put it before the file."
                raise BadRequest(message, "model", "invalid_form")
            yield b"".join(map(_as_sent, pieces))


def _as_sent(piece: bytes | ModelField) -> bytes:
    return piece.value if isinstance(piece, ModelField) else piece


async def read_relayed_body(exchange: Exchange) -> RelayedBody:
    """Reads as much of the body as may name a model."""
    http = exchange.http
    if not http.body_exists:
        return RelayedBody(exchange)
    encoding = http.headers.get("Content-Encoding", "identity").lower()
    if encoding not in _DECOMPRESSED and encoding != "identity":
        raise ApiError(415, "The Content-Encoding is not supported. Use gzip.", code="unsupported_encoding")

    data, content_type = await exchange.read_chunk(), _content_type(exchange)
    must_parse = exchange.path in JSON_ONLY
    # llama.cpp reads a body as JSON whatever its Content-Type says.
    may_be_json = must_parse or data.lstrip(_BEFORE_JSON)[:1] in (b"{", b"")
    if may_be_json or encoding in _DECOMPRESSED or "urlencoded" in content_type:
        data = await exchange.read_body(data)

    if may_be_json:
        try:
            return _Json(exchange, data, await exchange.work(read_json, data, exchange.limits.nesting))
        except ApiError as error:
            if must_parse or error.code != "invalid_json":
                raise
            if data.lstrip(_BEFORE_JSON).startswith(b"{"):
                if await exchange.work(_may_name_model, data):
                    raise
                return _UnreadableJson(exchange, data, error)
    if "multipart/" in content_type:
        form = _Multipart(exchange)
        await form.read(data)
        return form
    if "urlencoded" in content_type:
        return await exchange.work(_UrlEncoded, exchange, data)
    return RelayedBody(exchange, data)


def is_model_key(key: str) -> bool:
    """Whether a key names the model. Servers written in Go match keys without regard to case."""
    return key.lower() == "model"


def named_model(fields: list[tuple[str, str]]) -> str | None:
    """Returns the first model that the fields of a query or a form name."""
    return next((value for key, value in fields if value and is_model_key(key)), None)


def with_model(fields: list[tuple[str, str]], name: str) -> list[tuple[str, str]]:
    """Returns the fields of a query or a form, with `name` in place of each model's name."""
    return [(key, name if is_model_key(key) else value) for key, value in fields]


def _may_name_model(data: bytes) -> bool:
    text = data.replace(b"\0", b"").lower()
    return any(sign in text for sign in _MODEL_OR_ESCAPED_LETTER)


def _content_type(exchange: Exchange) -> str:
    """Returns the Content-Type percent-decoded, as llama.cpp reads it."""
    return unquote(", ".join(exchange.http.headers.getall("Content-Type", ()))).lower()
