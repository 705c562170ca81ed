"""Failover and sanitizing for the native routes and the relay, which keep the server's own format."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web

from chatshim.backends.base import Backend
from chatshim.backends.http.errors import UpstreamError
from chatshim.request import Change
from chatshim.routing.failover import MAX_DELIVERIES, Target, on_some_replica
from chatshim.routing.replica import Replica
from chatshim.server.exchange import Exchange

UNABLE = frozenset({429, 502, 503, 504})
"""The statuses that reflect one server's state rather than the request, so another replica may do better."""


class Declined(UpstreamError):
    """A reply with a status in UNABLE. The client gets it unchanged if no other replica does better."""

    def __init__(self, response: web.Response) -> None:
        super().__init__(response.status, "The model server declined the request.")
        self.response = response


async def pass_through(
    exchange: Exchange,
    target: Target,
    send: Callable[[Target], Awaitable[web.StreamResponse]],
    another: Callable[[list[Replica]], Awaitable[Target]],
    *,
    can_resend: bool = True,
    changes_state: bool = False,
) -> web.StreamResponse:
    """Runs `send` with failover. A request that changes state is never delivered twice."""

    def is_committed() -> bool:
        return exchange.response is not None or not can_resend

    deliveries = 1 if changes_state else MAX_DELIVERIES
    try:
        return await on_some_replica(target, send, another, is_committed, exchange.changes, deliveries)
    except Declined as declined:
        return declined.response


async def sanitize_body(exchange: Exchange, backend: Backend, body: dict[str, Any]) -> bool:
    """Removes from a client's body what would crash the server. Returns whether that changed it."""

    def sanitize_copy() -> tuple[dict[str, Any], list[Change]]:
        """Works on a copy, since a job that compiles may be interrupted and run again."""
        copy = body | {name: msgspec.to_builtins(body[name]) for name in backend.grammar_fields & body.keys()}
        return copy, backend.sanitize_request(copy)

    if backend.grammar_fields.isdisjoint(body):
        changes = await exchange.work(backend.sanitize_request, body)
    else:
        sanitized, changes = await exchange.work.scheduler.run_unknown(sanitize_copy)
        body.clear()
        body.update(sanitized)
    exchange.changes += changes
    return bool(changes)
