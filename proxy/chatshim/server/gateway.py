"""What one worker holds for all its requests."""

import asyncio
from typing import Any

from chatshim.backends.http.client import Transport
from chatshim.config import ANY_MODEL, Config
from chatshim.log_writer import LOG_WRITER
from chatshim.routing.catalog import Catalog
from chatshim.routing.model import Model
from chatshim.scheduling import Scheduler
from chatshim.server.access_log import AccessLog
from chatshim.server.cors import Cors
from chatshim.server.keys import Keys
from chatshim.server.metrics import Metrics
from chatshim.store import Store


class Gateway:
    def __init__(self, config: Config) -> None:
        self.transport = Transport(config.limits)
        self.catalog = Catalog(self.transport)
        self.metrics = Metrics(self.catalog)
        self.access_log = AccessLog()
        self.store = Store(config.store, config.limits)
        self.scheduler = Scheduler()
        self.draining = False
        self.reload(config)

    def reload(self, config: Config) -> None:
        """Requests that are open keep the model and the limits that they began with."""
        self.config = config
        self.keys = Keys(config)
        self.cors = Cors(self.catalog)
        self.transport.set_limits(config.limits)
        self.store.limits = config.limits
        self.catalog.load(config.models)

    def reprobe(self) -> None:
        """Has every server probed again, in the background."""
        for model in self.catalog.models:
            for replica in model.replicas:
                replica.reprobe()

    async def probed(self) -> None:
        await asyncio.wait([check for model in self.catalog.models for check in model.first_checks])

    def status(self) -> list[dict[str, Any]]:
        return [_status(model) for model in self.catalog.models]

    async def close(self) -> None:
        self.catalog.close()
        self.scheduler.close()
        await self.store.close()
        self.access_log.flush()
        LOG_WRITER.flush()
        await self.transport.close()


def _status(model: Model) -> dict[str, Any]:
    upstreams = [
        {"url": replica.upstream.label, "ready": not (fault := model.fault_of(replica)), "fault": fault}
        for replica in model.replicas
    ]
    backend = next((replica.backend for replica in model.replicas if replica.backend), None)
    listed = (
        [model_entry["id"] for model_entry in model.replicas[0].model_entries]
        if model.name == ANY_MODEL
        else []
    )
    profile = next((one.profile for one in model.usable()), None)
    templating = profile.templating if profile else None
    return {
        "name": model.public_name,
        "also_serves": [other for other in listed if other != model.public_name],
        "ready": model.is_ready,
        "fault": None if model.is_ready else model.faults,
        "backend": backend and backend.capabilities.name,
        "upstreams": upstreams,
        "template": templating and templating.chat.template.name,
        "chat_route": profile and profile.chat_route,
        "bos": profile and profile.bos,
        "eos": profile and profile.eos,
        "adds_bos": bool(profile and profile.adds_bos),
        "stops": list(templating.reply.stops) if templating else [],
        "context": profile and profile.model_info.context,
        "tool_format": templating and templating.reply.tool_format,
        "reasoning_format": templating and templating.reply.reasoning_format,
        "warnings": list(profile.warnings) if profile else [],
    }
