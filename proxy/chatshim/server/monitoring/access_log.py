"""Logs one line for each request. It holds a key's name but no key, no query, and no prompt or reply."""

import asyncio
import time
from functools import lru_cache
from urllib.parse import quote

from chatshim.logs.formats import json_line, text_line
from chatshim.logs.writer import LOG_WRITER
from chatshim.server.monitoring.record import RequestRecord

FLUSH_SECONDS = 0.05
"""Lines wait this long, so that under load many share one write."""
MAX_IGNORED = 64
"""How many ignored fields and tools one line names."""
_POLLED_ROUTES = frozenset({"/chatshim/health", "/chatshim/ready", "/chatshim/metrics", "/chatshim/requests"})


class AccessLog:
    def __init__(self) -> None:
        self.is_enabled = True
        self._lines: list[str] = []

    def record(self, request: RequestRecord, status: int, log_format: str) -> None:
        if request.route in _POLLED_ROUTES or not self.is_enabled:
            return
        fields = _fields(request, status)
        if log_format == "json":
            line = json_line(time.time(), "info", "request", **fields)
        else:
            line = text_line(time.time(), " ".join([f"{name}={value}" for name, value in fields.items()]))
        if not self._lines:
            asyncio.get_running_loop().call_later(FLUSH_SECONDS, self.flush)
        self._lines.append(line)

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            LOG_WRITER.write(lines)


def _fields(request: RequestRecord, status: int) -> dict[str, object]:
    fields: dict[str, object] = {
        "id": request.id,
        "method": request.method,
        "path": _quoted(request.path[:200]),
        "status": status,
        "ms": round((time.monotonic() - request.started) * 1000),
    }
    if request.key_name:
        fields["key"] = _quoted(request.key_name)
    if request.model:
        fields["model"] = _quoted(request.model.public_name)
    if request.usage:
        fields["prompt_tokens"] = request.usage.prompt
        fields["completion_tokens"] = request.usage.completion
    if request.changes:
        fields["changes"] = ",".join(request.rules)
    if ignored := dict.fromkeys([change.ignored for change in request.changes if change.ignored]):
        fields["ignored"] = ",".join([_quoted(name[:100]) for name in ignored][:MAX_IGNORED])
    if request.error:
        fields["error"] = request.error.code or request.error.status
    return fields


@lru_cache(maxsize=256)
def _quoted(text: str) -> str:
    return quote(text, safe="/:*@+", errors="replace")
