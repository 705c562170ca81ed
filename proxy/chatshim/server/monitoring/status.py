"""Describes a model for `/chatshim/status`, the start-up report and `chatshim check`."""

from typing import Any

from chatshim.config import ANY_MODEL
from chatshim.routing.model import Model

ModelStatus = dict[str, Any]


def model_status(model: Model) -> ModelStatus:
    upstreams = [
        {"url": replica.upstream.label, "ready": not (fault := model.fault_of(replica)), "fault": fault}
        for replica in model.replicas
    ]
    backend = next((replica.backend for replica in model.replicas if replica.backend), None)
    listed = model.replicas[0].model_entries if model.name == ANY_MODEL else []
    profile = next((target.profile for target in model.usable()), None)
    templating = profile.templating if profile else None
    return {
        "name": model.public_name,
        "also_serves": [entry["id"] for entry in listed if entry["id"] != model.public_name],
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
        "warnings": [warning.message for warning in profile.warnings] if profile else [],
    }
