"""A served model: its replicas, and which of them takes a request."""

import asyncio
from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase

from chatshim.backends.http.client import Transport
from chatshim.config import ANY_MODEL, ModelConfig
from chatshim.errors import ApiError, Problem
from chatshim.request import Request
from chatshim.routing.affinity import conversation, rank
from chatshim.routing.replica import Reachable, Ready, Replica, log

QUORUM_SECONDS = 2
"""How long the first requests wait for slow replicas, which may outvote a quick one with another model."""
DISAGREES = Problem(
    "It serves another model, template or tokenizer than the other replicas, so it gets no requests.",
    "upstream: [URL, URL]  # only servers of one and the same model",
)


class Model:
    def __init__(self, name: str, config: ModelConfig, transport: Transport) -> None:
        self.name = name
        self.config = config
        self.replicas = [Replica(name, config, url, transport) for url in config.upstream]
        self.first_checks = [replica.check() for replica in self.replicas]
        self._transport = transport
        self._settled = False
        self._watches = [asyncio.create_task(self._watch(replica)) for replica in self.replicas]

    def retire(self) -> None:
        """Stops the health checks. Requests that still use the model carry on."""
        for watch in self._watches:
            watch.cancel()

    def close(self) -> None:
        self.retire()
        for replica in self.replicas:
            replica.close()

    async def _watch(self, replica: Replica) -> None:
        reported = False
        while True:
            await asyncio.wait([replica.check()])
            disagrees = self.problem_of(replica) == DISAGREES
            if disagrees and not reported:
                log.warning("Model %s at %s: %s", self.name, replica.upstream.label, DISAGREES.message)
            reported = disagrees
            await asyncio.sleep(self._transport.limits.health_seconds)

    def fault_of(self, replica: Replica) -> str | None:
        """Returns the message of `problem_of`, which the status shows as `fault`."""
        return problem.message if (problem := self.problem_of(replica)) else None

    def problem_of(self, replica: Replica) -> Problem | None:
        """Returns why a replica gets no requests, if it gets none."""
        is_outvoted = replica.ready and replica.ready not in self.usable()
        return replica.problem or (DISAGREES if is_outvoted else None)

    def usable(self) -> list[Ready]:
        """Returns the ready replicas that run the same model as most, counting those that are down."""
        ready = [replica.ready for replica in self.replicas if replica.ready]
        if len(self.replicas) == 1 or not ready:
            return ready
        votes = Counter(replica.signature for replica in self.replicas if replica.signature)
        [(usual, _)] = votes.most_common(1)
        return [one for one in ready if one.replica.signature == usual]

    async def settle(self) -> None:
        """Waits, though not for long, until each replica has been checked once."""
        if not self._settled:
            await asyncio.wait(self.first_checks, timeout=QUORUM_SECONDS)
            self._settled = True

    async def pick(self, request: Request, tried: Collection[Replica] = ()) -> Ready:
        """Returns a ready replica: the conversation's own, unless that one is down or overloaded."""
        if len(self.replicas) > 1:
            await self.settle()
            for replica in self.replicas:
                if replica.is_unloaded:
                    replica.check(load=True)
        candidates = self._untried(tried) or await self._recover(tried)
        if len(candidates) == 1:
            return candidates[0]
        key = conversation(request, candidates[0].reply_cue)
        candidates = [one for one in candidates if not one.replica.slow] or candidates
        candidates.sort(key=lambda one: rank(key, one.replica.upstream.label))
        least = min(one.replica.in_flight for one in candidates)
        return next(one for one in candidates if not _overloaded(one, least))

    def _untried(self, tried: Collection[Replica]) -> list[Ready]:
        return [one for one in self.usable() if one.replica not in tried]

    async def _recover(self, tried: Collection[Replica]) -> list[Ready]:
        others = [replica for replica in self.replicas if replica not in tried]
        # A check that was already running may find the model not loaded, and leave it so.
        for _ in range(2):
            checks = {replica.check(load=True) for replica in others}
            while checks:
                _, checks = await asyncio.wait(checks, return_when=asyncio.FIRST_COMPLETED)
                if candidates := self._untried(tried):
                    return candidates
        raise self.unavailable()

    async def reachable(self, tried: Collection[Replica] = ()) -> Reachable:
        """Returns a replica to relay to, on which the model need be neither loaded nor probed."""
        if len(self.replicas) > 1:
            await self.settle()
        others = [replica for replica in self.replicas if replica not in tried]
        checks = set() if self._untried(tried) else {replica.check() for replica in others}
        while checks and not self._untried(tried):
            _, checks = await asyncio.wait(checks, return_when=asyncio.FIRST_COMPLETED)
        found = [
            Reachable(one.replica, one.replica.backend or one.backend) for one in self._untried(tried)
        ] or [Reachable(one, one.backend) for one in others if one.backend and not one.ready]
        if not found:
            raise self.unavailable()
        return min(found, key=lambda one: (one.replica.slow, one.replica.in_flight))

    def upstream_name(self, requested: str) -> str | None:
        """Returns `upstream_model`, or else the client's name unless only chatshim knows that name."""
        is_alias = any(fnmatchcase(requested, alias) for alias in self.config.aliases)
        is_ours = is_alias or requested == self.public_name
        return self.config.upstream_model or (None if is_ours else requested)

    @property
    def public_name(self) -> str:
        if self.name != ANY_MODEL:
            return self.name
        return next((replica.backend.model for replica in self.replicas if replica.backend), self.name)

    @property
    def is_ready(self) -> bool:
        return not all(map(self.fault_of, self.replicas))

    @property
    def faults(self) -> str:
        return " ".join(dict.fromkeys(filter(None, map(self.fault_of, self.replicas))))

    def unavailable(self) -> ApiError:
        which = "The model" if self.name == ANY_MODEL else f"The model {self.name}"
        message = f"{which} is not ready. {self.faults}"
        return ApiError(503, message, code="upstream_unavailable", headers={"Retry-After": "1"})


def _overloaded(one: Ready, least: int) -> bool:
    """Returns whether the replica is full and another clearly less so, which outweighs a lost cache."""
    load = one.replica.in_flight
    return load >= one.profile.model_info.slots and load > 1.5 * least + 1
