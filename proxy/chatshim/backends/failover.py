"""Until the client has had a part of the reply, a replica that fails gives way to another."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from chatshim.backends.faults import UpstreamFault
from chatshim.backends.replica import Reachable, Ready, Replica
from chatshim.errors import ApiError
from chatshim.request import Change

T = TypeVar("T")
Target = TypeVar("Target", Ready, Reachable)


async def on_some_replica(
    target: Target,
    job: Callable[[Target], Awaitable[T]],
    another: Callable[[list[Replica]], Awaitable[Target]],
    is_committed: Callable[[], bool],
    changes: list[Change],
) -> T:
    """`another` gives a replica other than those tried. If there is none, the last fault is raised."""
    tried: list[Replica] = []
    while True:
        replica = target.replica
        try:
            replica.in_flight += 1
            try:
                return await job(target)
            finally:
                replica.in_flight -= 1
        except UpstreamFault as fault:
            replica.failed(fault)
            tried.append(replica)
            if is_committed():
                raise
            try:
                target = await another(tried)
            except ApiError:
                raise fault from None
            changes.append(Change("failover", "A replica failed, and another took the request."))
