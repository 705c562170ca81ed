"""Moves a request from a replica that fails to another, as long as the client has been sent nothing."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from chatshim.backends.http.client import StaleConnection
from chatshim.backends.http.errors import UpstreamError
from chatshim.errors import ApiError
from chatshim.request import Change
from chatshim.routing.replica import Reachable, Ready, Replica

MAX_DELIVERIES = 2
"""How often servers may receive one request. It may be what kills them, so it must not go round them all."""

T = TypeVar("T")
Target = TypeVar("Target", Ready, Reachable)


async def on_some_replica(
    target: Target,
    job: Callable[[Target], Awaitable[T]],
    pick_another: Callable[[list[Replica]], Awaitable[Target]],
    is_committed: Callable[[], bool],
    changes: list[Change],
    deliveries: int = MAX_DELIVERIES,
) -> T:
    """Runs `job` on `target`, and after a failure on another replica, given those already tried.

    The last error is raised once no replica is left, or servers have had the request `deliveries` times.
    A failure to connect is not a delivery.
    """
    tried: list[Replica] = []
    while True:
        replica = target.replica
        try:
            replica.in_flight += 1
            try:
                return await job(target)
            finally:
                replica.in_flight -= 1
        except UpstreamError as error:
            replica.failed(error)
            tried.append(replica)
            deliveries -= error.code not in ("upstream_unavailable", "out_of_sockets")
            if not deliveries or is_committed():
                raise
            try:
                target = await pick_another(tried)
            except ApiError:
                if not isinstance(error, StaleConnection):
                    raise error from None
            else:
                changes.append(Change("failover", "A replica failed, and another took the request."))
