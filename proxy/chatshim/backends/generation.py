"""Running one call on a server, and reading its reply as it comes."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from multidict import CIMultiDict

from chatshim.backends.base import Backend, UpstreamRequest
from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.http.body import Body
from chatshim.backends.http.client import parse
from chatshim.backends.http.errors import NETWORK_ERRORS, UpstreamError, malformed_reply
from chatshim.backends.http.lines import Lines
from chatshim.errors import ApiError
from chatshim.events import Echo, Event, FinishReason, Usage
from chatshim.plan import Plan


class Sink(Protocol):
    """Where a generation's events go."""

    cut: bool
    """Set when it wants no more of them."""
    generated: Callable[[], int]
    """Set for it to ask how many tokens the server has generated, up to the event that it is given."""

    def add(self, event: Event) -> None: ...


class Caller(Protocol):
    """The client for whom a call is made."""

    def upstream_headers(self) -> CIMultiDict[str]: ...

    def answered(self, headers: Mapping[str, str]) -> None:
        """The server has begun its reply."""


Flush = Callable[[], Awaitable[None]]


async def generate(
    backend: Backend, plan: Plan, call: UpstreamRequest, caller: Caller, sink: Sink, flush: Flush
) -> tuple[FinishReason, Usage]:
    """Leaving this in any way closes the connection, which is what stops the server."""
    if plan.echo is not None:
        sink.add(Echo(plan.echo if isinstance(plan.echo, str) else await backend.detokenize(plan.echo)))
    if plan.request.max_tokens == 0 and not plan.wants_prompt_logprobs:
        return "length", Usage(len(await backend.prompt_tokens(plan)))

    reader = call.reader(plan, sink.add)
    # The reader refers to the sink, and a cycle would keep the prompt alive until the next collection.
    weak_reader = weakref.proxy(reader)
    sink.generated = lambda: weak_reader.usage.completion
    response = await backend.upstream.post(call.path, call.body, caller.upstream_headers(), once=True)
    try:
        if response.status != 200:
            raise await backend.refusal(response)
        caller.answered(response.headers)
        if "event-stream" in response.headers.get("Content-Type", ""):
            with Body(response, backend.upstream.transport.limits) as body:
                reading = _read_stream(backend, body, reader, sink, flush)
                # In a task of its own, a token resumes one coroutine and not all of the callers.
                await (reading if response.content.is_eof() else asyncio.create_task(reading))
        else:
            _read_payload(backend, reader, await backend.upstream.read(response))
            reader.close()
    except UpstreamError as fault:
        # A connection that breaks after the last event has lost nothing.
        if reader.reason is None or not isinstance(fault.__cause__, NETWORK_ERRORS):
            raise
    finally:
        response.close()

    if reader.reason is None and not sink.cut:
        raise malformed_reply("ended before the generation did")
    if not reader.usage.prompt:
        reader.usage.prompt = len(await backend.prompt_tokens(plan))
    return reader.reason or "stop", reader.usage


async def _read_stream(
    backend: Backend, body: Body, reader: ResponseDecoder, sink: Sink, flush: Flush
) -> None:
    lines = Lines(backend.upstream.transport.limits.event_bytes)
    while part := await body.part():
        heard = False
        try:
            for line in filter(None, lines.feed(part)):
                if line.startswith(b"data:"):
                    if len(line) < 16 and b"[DONE]" in line:
                        reader.close()
                        continue
                    _read_payload(backend, reader, line[5:])
                    heard = True
                    # Once the server has finished, its usage may still follow, so the rest is read.
                    if reader.overran or (sink.cut and reader.reason is None):
                        return
                elif line.startswith(b"error:"):
                    raise backend.error({"error": parse(line[6:])})
        except ApiError:
            if heard:
                await flush()
            raise
        if heard and reader.reason is None:
            await flush()


def _read_payload(backend: Backend, reader: ResponseDecoder, data: bytes) -> None:
    payload = parse(data)
    try:
        if payload.get("error"):
            raise backend.error(payload)
        reader.read(payload)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise malformed_reply(f"is not in {backend.capabilities.name}'s form") from error
