"""What the native routes and the relay share: a body and a reply that stay in the server's own dialect."""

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
"""The statuses that tell of one server's state, and not of the request."""


class Declined(UpstreamError):
    """A reply with such a status, which the client gets as it stands if no other replica does better."""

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
    """Fails over like a generation, but a request that changes state is never delivered twice."""

    def is_committed() -> bool:
        return exchange.response is not None or not can_resend

    deliveries = 1 if changes_state else MAX_DELIVERIES
    try:
        return await on_some_replica(target, send, another, is_committed, exchange.changes, deliveries)
    except Declined as declined:
        return declined.response


async def sanitize_body(exchange: Exchange, backend: Backend, body: dict[str, Any]) -> bool:
    """Puts a client's own body through the crash screen. Returns whether that mended anything."""

    def screen_a_copy() -> tuple[dict[str, Any], list[Change]]:
        """The screen edits in place, and a job that compiles may be stopped and started again."""
        copy = body | {name: msgspec.to_builtins(body[name]) for name in backend.grammar_fields & body.keys()}
        return copy, backend.sanitize_request(copy)

    if backend.grammar_fields.isdisjoint(body):
        changes = await exchange.work(backend.sanitize_request, body)
    else:
        mended, changes = await exchange.work.scheduler.run_unknown(screen_a_copy)
        body.clear()
        body.update(mended)
    exchange.changes += changes
    return bool(changes)
