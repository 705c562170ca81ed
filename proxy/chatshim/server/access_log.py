"""One line for each request. It holds no key, no query and no text of a prompt or a reply."""

import asyncio
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from chatshim.api.codec import to_json
from chatshim.log_writer import LOG_WRITER

if TYPE_CHECKING:
    from chatshim.server.exchange import Exchange

FLUSH_SECONDS = 0.05
"""Lines wait this long, so that under load many share one write."""
MAX_IGNORED = 64
"""How many ignored fields and tools one line names."""
_POLLED = frozenset({"/chatshim/health", "/chatshim/ready", "/chatshim/metrics"})


class AccessLog:
    def __init__(self) -> None:
        self._lines: list[str] = []

    def record(self, exchange: "Exchange", status: int) -> None:
        if exchange.route in _POLLED:
            return
        fields: dict[str, Any] = {
            "id": exchange.id,
            "method": exchange.http.method,
            "path": _printable(exchange.path[:200]),
            "status": status,
            "ms": round((time.monotonic() - exchange.started) * 1000),
        }
        if exchange.model:
            fields["model"] = _printable(exchange.model.public_name)
        if exchange.usage:
            fields["prompt_tokens"] = exchange.usage.prompt
            fields["completion_tokens"] = exchange.usage.completion
        if exchange.changes:
            fields["changes"] = ",".join(exchange.rules)
            if ignored := dict.fromkeys([change.ignored for change in exchange.changes if change.ignored]):
                fields["ignored"] = ",".join([_printable(name[:100]) for name in ignored][:MAX_IGNORED])
        if exchange.error:
            fields["error"] = exchange.error.code or exchange.error.status
        now = _timestamp(int(time.time()))
        if exchange.gateway.config.log_format == "json":
            line = to_json({"time": now, "level": "info", "message": "request", **fields}).decode()
        else:
            line = f"{now} " + " ".join([f"{name}={value}" for name, value in fields.items()])
        if not self._lines:
            asyncio.get_running_loop().call_later(FLUSH_SECONDS, self.flush)
        self._lines.append(line)

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            LOG_WRITER.write(lines)


@lru_cache(maxsize=256)
def _printable(text: str) -> str:
    return quote(text, safe="/:*@+", errors="replace")


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
