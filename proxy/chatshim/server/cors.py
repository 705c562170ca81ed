"""The answers that chatshim makes itself are open to the same web pages as the server's."""

from contextlib import suppress

from multidict import CIMultiDict

from chatshim.backends.catalog import Catalog
from chatshim.errors import ApiError

REMEMBERED_ORIGINS = 256
_MIRRORED = ("Access-Control-Allow-Origin", "Access-Control-Allow-Credentials", "Vary")


class Cors:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._allowed: dict[str, dict[str, str]] = {}

    async def headers_for(self, origin: str) -> dict[str, str]:
        """What the first model's server answers to a preflight from that origin."""
        if origin not in self._allowed and (usable := self._catalog.first.usable()):
            link = usable[0].replica.link
            asked = CIMultiDict({"Origin": origin, "Access-Control-Request-Method": "POST"})
            with suppress(ApiError):
                url = link.url("/v1/chat/completions")
                async with await link.send(
                    "OPTIONS", url, asked, None, own_key=False, timeout=link.transport.check_timeout
                ) as reply:
                    if len(self._allowed) >= REMEMBERED_ORIGINS:
                        self._allowed.clear()
                    self._allowed[origin] = {
                        name: reply.headers[name] for name in _MIRRORED if name in reply.headers
                    }
        return self._allowed.get(origin, {})
