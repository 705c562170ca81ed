"""The state that one worker shares among all its requests."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from chatshim.backends.http.client import Transport
from chatshim.concurrency.scheduler import Scheduler
from chatshim.config import Config
from chatshim.logs.writer import LOG_WRITER
from chatshim.pipeline import Prewarmer
from chatshim.recording.history import History, Query
from chatshim.routing.catalog import Catalog
from chatshim.server.cors import Cors
from chatshim.server.monitoring.access_log import AccessLog
from chatshim.server.monitoring.metrics import Metrics
from chatshim.server.monitoring.status import ModelStatus, model_status
from chatshim.store import ReasoningStore, Store


class Gateway:
    def __init__(self, config: Config) -> None:
        self.transport = Transport(config.limits)
        self.catalog = Catalog(self.transport)
        self.metrics = Metrics(self.catalog)
        self.access_log = AccessLog()
        self.store = Store(config.store, config.limits)
        self.history = History(config.record)
        self.query_history: Callable[[Query], Awaitable[bytes | None]] = self.history.answer
        """One of several workers replaces this with a call to the supervisor, which has the whole history."""
        self.reasoning = ReasoningStore(config.store, config.limits)
        self.prewarmer = Prewarmer(config)
        self.scheduler = Scheduler()
        self.in_flight = 0
        self.in_flight_by_key: Counter[str | None] = Counter()
        self.draining = False
        self.reload(config)

    def reload(self, config: Config) -> None:
        """Applies a new config. Open requests keep the model and the limits that they began with."""
        self.config = config
        self.cors = Cors(self.catalog)
        self.transport.set_limits(config.limits)
        self.store.limits = config.limits
        self.history.resize(config.record)
        self.reasoning.set_limits(config.limits)
        self.catalog.load(config.models)

    def reprobe(self) -> None:
        """Has every server probed again, in the background."""
        for model in self.catalog.models:
            for replica in model.replicas:
                replica.reprobe()

    async def probed(self) -> list[ModelStatus]:
        """Waits until every server has been checked once, and returns the status of each model."""
        await asyncio.wait([check for model in self.catalog.models for check in model.first_checks])
        return self.status()

    def status(self) -> list[ModelStatus]:
        return [model_status(model) for model in self.catalog.models]

    async def close(self) -> None:
        self.prewarmer.close()
        self.catalog.close()
        self.scheduler.close()
        await self.store.close()
        await self.reasoning.close()
        self.access_log.flush()
        LOG_WRITER.flush()
        await self.transport.close()
