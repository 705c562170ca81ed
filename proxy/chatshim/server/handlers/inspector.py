"""Serves the inspector page. Its files are static and say nothing about this proxy, so they need no key."""

import hashlib
from functools import cache, partial
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

from chatshim.server.exchange import Exchange, Route

_FOLDER = files("chatshim.server") / "page"
_PAGE = "index.html"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Trusted types make the browser refuse any string that a script would have parsed as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


async def _page(exchange: Exchange) -> web.StreamResponse:
    if exchange.http.rel_url.raw_path.endswith("/"):
        return await _file(_PAGE, exchange)
    # The page's links are relative, and so is this one, since a proxy in front may add a prefix.
    return web.Response(status=308, headers={"Location": "chatshim/"})


async def _file(name: str, exchange: Exchange) -> web.StreamResponse:
    data, tag = _read(name)
    is_cached = any(held.value == tag for held in exchange.http.if_none_match or ())
    kind = f"{_TYPES[PurePath(name).suffix]}; charset=utf-8"
    response = exchange.reply(b"", 304, kind) if is_cached else exchange.reply(data, 200, kind)
    response.headers.update(_HEADERS)
    response.etag = tag
    return response


@cache
def _read(name: str) -> tuple[bytes, str]:
    data = (_FOLDER / name).read_bytes()
    return data, hashlib.blake2b(data, digest_size=8).hexdigest()


ROUTES = [
    Route("GET", "/chatshim", _page, key="none"),
    *(
        Route("GET", f"/chatshim/page/{file.name}", partial(_file, file.name), key="none")
        for file in _FOLDER.iterdir()
        if file.name != _PAGE and PurePath(file.name).suffix in _TYPES
    ),
]
