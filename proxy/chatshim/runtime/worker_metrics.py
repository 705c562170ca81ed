"""Sums the metrics of all workers, in the supervisor."""

import asyncio
from collections import Counter
from contextlib import suppress

from chatshim.runtime.channel import Channel, Counts, Notice

COLLECT_SECONDS = 1
"""How often the workers are asked, and how long they may take. A killed one loses its counts since then."""


class WorkerCounts:
    """Keeps a worker's last counts in the sum after it has exited, so that no counter ever falls."""

    def __init__(self) -> None:
        self._latest: dict[Channel, Counts] = {}
        self._unanswered: Counter[Channel] = Counter()
        self._of_ended: Counter[object] = Counter()
        self._answered = asyncio.Event()

    def received(self, worker: Channel, counts: Counts) -> None:
        self._latest[worker] = counts
        self._unanswered -= Counter([worker])
        self._answered.set()

    def ended(self, worker: Channel) -> None:
        if counts := self._latest.pop(worker, None):
            self._of_ended.update(counts.samples)
        del self._unanswered[worker]
        self._answered.set()

    async def total(self) -> Counts:
        """Asks each worker for its counts, and adds them up. For one that is stuck, its last ones stand."""
        for worker in self._latest:
            worker.send(Notice.COUNTS_WANTED)
            self._unanswered[worker] += 1
        with suppress(TimeoutError):
            async with asyncio.timeout(COLLECT_SECONDS):
                while self._unanswered:
                    self._answered.clear()
                    await self._answered.wait()
        total = self._of_ended.copy()
        for counts in self._latest.values():
            total.update(counts.samples)
        return Counts(total)

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(COLLECT_SECONDS)
            await self.total()
