"""The handlers of `/chatshim/requests`, which show recorded requests to those who may read them."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

import msgspec
from aiohttp import web

from chatshim.config import split_address
from chatshim.errors import ApiError, BadRequest
from chatshim.recording.history import Query
from chatshim.server.exchange import Exchange, Route

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Parameters(msgspec.Struct):
    limit: Annotated[int, msgspec.Meta(ge=0)] | None = None
    started: float | None = None


async def _list(exchange: Exchange) -> web.StreamResponse:
    return await _show(exchange, None)


async def _retrieve(exchange: Exchange) -> web.StreamResponse:
    # The routed path is in lower case, and an id need not be.
    return await _show(exchange, exchange.http.path.rstrip("/").rpartition("/")[2])


async def _show(exchange: Exchange, request_id: str | None) -> web.StreamResponse:
    _check_access(exchange)
    try:
        given = msgspec.convert(dict(exchange.http.query), _Parameters, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest(f"The query is not valid: {error}.", code="invalid_value") from None
    # Without `api_keys`, a key is that of one model's server, and does not open the others' requests.
    owner = None if exchange.key.is_admin and exchange.gateway.config.api_keys else exchange.key.digest()
    answer = await exchange.gateway.query_history(Query(owner, given.limit, request_id, given.started))
    if answer is None:
        message = "No request with this id is recorded for this key. Newer ones may have taken its place."
        raise ApiError(404, message, code="not_found")
    response = exchange.reply(answer)
    response.headers.update(_HEADERS)
    return response


def _check_access(exchange: Exchange) -> None:
    exchange.cors_headers = {}  # Whichever pages the model servers allow, none may read this.
    config = exchange.gateway.config
    if not config.record:
        message = (
            "Recording is off. Turn it on with `chatshim serve --record`, or `record: 200` in the config."
        )
        raise ApiError(404, message, code="recording_off")
    if exchange.origin:
        raise ApiError(403, "Only chatshim's own page may read recorded requests.", code="origin_not_allowed")
    if not config.client_keys and not _is_own_host(exchange):
        message = "Without api_keys, recorded requests are shown only at localhost or the listening address."
        raise ApiError(403, message, code="host_not_allowed")


def _is_own_host(exchange: Exchange) -> bool:
    """Whether `Host` is loopback or the listening address, and so not a site's name that was pointed here."""
    with suppress(ValueError):
        host = exchange.http.url.host or ""
        if host in ("localhost", split_address(exchange.gateway.config.listen)[0].lower()):
            return True
        # A socket that listens on both IP versions gives an IPv4 address with this prefix.
        local = exchange.http.get_extra_info("sockname", [""])[0].removeprefix("::ffff:")
        return ip_address(host).is_loopback or ip_address(host) == ip_address(local)
    return False


ROUTES = [
    Route("GET", "/chatshim/requests", _list, key="any"),
    Route("GET", "/chatshim/requests/{id}", _retrieve, key="any"),
]
