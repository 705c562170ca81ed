"""Renders sample chats on vLLM, which is the only way to notice that its template has changed."""

import asyncio
import re

from chatshim import samples
from chatshim.backends.base import Backend
from chatshim.backends.http.client import CHECK_SECONDS, Json
from chatshim.backends.http.errors import network_error
from chatshim.errors import ApiError

_SAMPLES = (
    samples.request_body([*samples.chat("suau"), *samples.CALL_AND_RESULT], samples.TOOLS[:1]),
    samples.request_body(samples.chat("uau")),
)
"""Only the second shows a template's default system prompt, and some templates refuse the first."""
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d[\d:.]*")


async def render_samples(backend: Backend) -> list[str | None]:
    """Returns how the server renders each sample chat, without any time of day, or None if it refuses to."""
    try:
        async with asyncio.timeout(CHECK_SECONDS):
            return [await _render(backend, sample) for sample in _SAMPLES]
    except TimeoutError as error:
        raise network_error(error) from None


async def _render(backend: Backend, sample: Json) -> str | None:
    try:
        reply = await backend.ask("/tokenize", sample | {"model": backend.model, "return_token_strs": True})
    except ApiError as error:
        if error.status not in (400, 404, 502):  # A template that raises is a 500, which becomes a 502.
            raise
        return None
    return _TIME_OF_DAY.sub("", "".join(map(str, reply.get("token_strs") or reply["tokens"])))
