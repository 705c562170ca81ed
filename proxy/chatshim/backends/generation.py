"""Sends one request to a server, and yields its reply as it comes."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import closing

from multidict import CIMultiDict

from chatshim.backends.base import Backend, UpstreamRequest
from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.body import Body
from chatshim.backends.http.client import parse
from chatshim.backends.http.errors import NETWORK_ERRORS, malformed_reply
from chatshim.backends.http.sse import EventSplitter
from chatshim.errors import ApiError
from chatshim.events import Chunk, Echo, Logprobs, Usage
from chatshim.plan import Plan

Batches = AsyncGenerator[list[Chunk], None]


async def generate(
    backend: Backend,
    plan: Plan,
    request: UpstreamRequest,
    headers: CIMultiDict[str],
    on_response: Callable[[Mapping[str, str]], None],
) -> Batches:
    """Yields each batch of chunks that arrived together.

    Closing the generator closes the connection, which is what stops the server.
    """
    upstream, decoder = backend.upstream, request.decoder
    if plan.echo is not None:
        decoder.emit(Echo(plan.echo if isinstance(plan.echo, str) else await backend.detokenize(plan.echo)))
    scores = await backend.score_prompt(plan) if plan.wants_prompt_logprobs else []
    if scores:
        decoder.emit(Logprobs(scores))
    if plan.request.max_tokens == 0 and scores is not None:
        yield [Chunk(decoder.take().events, Usage(), "length")]
        return

    for name in backend.withheld_headers:
        headers.popall(name, None)
    with closing(await backend.send(request, headers)) as response:
        on_response(response.headers)
        content_type = response.headers.get("Content-Type", "")
        if "event-stream" not in content_type and "ndjson" not in content_type:
            _decode(backend, decoder, await upstream.read(response))
            decoder.close()
            yield [decoder.take()]
        else:
            splitter = EventSplitter(
                upstream.transport.limits.event_bytes, is_ndjson="ndjson" in content_type
            )
            batch: list[Chunk] = []
            try:
                with Body(response, upstream.transport.limits) as body:
                    while not decoder.has_overrun and (data := await body.part()):
                        _decode_events(backend, decoder, splitter.feed(data), batch)
                        if batch:
                            yield batch
                            batch = []
            except ApiError as error:
                if batch:
                    yield batch
                # A connection that breaks after the last event has lost nothing.
                if decoder.reason is None or not isinstance(error.__cause__, NETWORK_ERRORS):
                    raise
    if decoder.reason is None:
        raise await backend.unfinished(request)


def _decode_events(
    backend: Backend, decoder: ResponseDecoder, events: list[tuple[bytes, bytes]], batch: list[Chunk]
) -> None:
    """Adds a chunk to `batch` for each server-sent event, so that those before an error are not lost."""
    for field, value in events:
        if field == b"error":
            raise backend.error({"error": parse(value)})
        if len(value) < 11 and b"[DONE]" in value:
            decoder.close()
            if decoder.reason is None:
                continue
        else:
            _decode(backend, decoder, value)
        batch.append(decoder.take())
        if decoder.has_overrun:
            return


def _decode(backend: Backend, decoder: ResponseDecoder, data: bytes) -> None:
    """Gives the decoder one payload, or raises the error that the payload reports."""
    payload = parse(data)
    try:
        if payload.get("error"):
            raise backend.error(payload)
        decoder.read(payload)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise malformed_reply(f"is not in {backend.capabilities.name}'s form") from error
