"""Plans a request, sends the plan to a server, and parses the reply on its way back to the client."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict

from chatshim import policy
from chatshim.backends.base import NoTokenizer
from chatshim.backends.generation import Batches, generate
from chatshim.concurrency.scheduler import Work
from chatshim.events import CallStart, Event, PromptUsage, Reasoning, Reply, Text, Usage
from chatshim.parsers.stream import InlineReasoning, StreamParser
from chatshim.pipeline.prewarming import Prewarmer
from chatshim.pipeline.reasoning_memory import ReasoningMemory
from chatshim.plan import Plan
from chatshim.request import Change, Request
from chatshim.routing.failover import on_some_replica
from chatshim.routing.model import Model
from chatshim.routing.replica import Ready

Send = Callable[[int, list[Event]], Awaitable[None]]
"""Gives the client a choice's next events. An empty list means only that the server is generating."""


class RequestContext(Struct):
    """What all the choices of one request share."""

    work: Work
    changes: list[Change]
    upstream_headers: Callable[[], CIMultiDict[str]]
    on_response: Callable[[Mapping[str, str]], None]
    """Receives a server's headers when its reply begins."""
    send: Send
    memory: ReasoningMemory
    prewarmer: Prewarmer
    has_sent: bool = False
    """Whether the client has been sent part of any choice."""
    watch: Callable[[Plan, int, Batches], Batches] | None = None
    """Is given each generation's plan, choice and batches, and passes those on. It records the request."""


class Attempt(Struct):
    """A finished reply, and those of its events that the client has not been sent."""

    reply: Reply
    unsent: list[Event]


async def make_plan(request: Request, target: Ready, work: Work, *, must_render: bool = False) -> Plan:
    """Applies the policy to a chat or to a single prompt."""
    return (await work(policy.plan, request, target.profile, must_render=must_render))[0]


class Choice:
    """One choice of a reply. Failover, continuations and retries can make it take several generations."""

    def __init__(self, index: int, plan: Plan, model: Model, target: Ready, context: RequestContext) -> None:
        self.plan = plan
        self.target = target
        self.context = context
        self.has_sent = False
        self.reply = Reply()
        """Of a chat, what the client has been sent, and any reasoning that is hidden from it."""
        self.usage = Usage()
        """The sum over all generations."""
        self.prompt_usage = Usage()
        """The part of `usage` that is the first generation's prompt."""
        self._index = index
        self._model = model
        self._owes_prompt_usage = plan.request.reports_prompt_first
        self._inline_reasoning: InlineReasoning | None = None
        if target.profile.templating and plan.request.extra.get("reasoning_format") == "none":
            self._inline_reasoning = InlineReasoning(target.profile.templating.reply)

    async def attempt(self, plan: Plan, *, may_stream: bool = True) -> Attempt:
        """Generates one reply, and continues it for as long as the policy finds it unfinished."""
        first, work = plan, self.context.work
        unsent: list[Event] = []
        while True:
            attempt, usage = await on_some_replica(
                self.target,
                partial(self._generate, plan, plan.is_live and may_stream),
                partial(self._model.pick, plan.request),
                lambda: self.has_sent,
                self.context.changes,
            )
            if not self.prompt_usage.prompt:
                self.prompt_usage = Usage(usage.prompt, 0, usage.cached)
            # The prompt of a continuation repeats what is counted already.
            self.usage += usage if plan is first else replace(usage, prompt=0, cached=0)
            unsent += attempt.unsent

            reply = attempt.reply
            if first is self.plan and not plan.request.include_reasoning:
                self.reply.add([Reasoning(reply.reasoning)])
            job = partial(policy.continuation_plan, plan, reply, usage.completion, self.target.profile)
            # Only a reply with no answer can need the chat rendered again.
            continuation = await (work.run(job, cost=0) if reply.has_answer else work(job))
            if continuation is None:
                return Attempt(reply, unsent)
            plan = continuation
            if unsent and plan.is_live and may_stream:
                await self.send(unsent)
                unsent = []

    async def _generate(self, plan: Plan, is_live: bool, target: Ready) -> tuple[Attempt, Usage]:
        """Runs one generation on one replica. If it `is_live`, the client gets its events as they come."""
        self.target, backend, context = target, target.backend, self.context
        request = await backend.build_request(plan)
        changes = plan.changes + request.changes
        # A schema can bring thousands of changes, which further choices would only repeat.
        context.changes += {change.rule: change for change in changes}.values() if self._index else changes

        parser = StreamParser(plan.stream_config())
        batches = generate(backend, plan, request, context.upstream_headers(), context.on_response)
        if context.watch:
            batches = context.watch(plan, self._index, batches)
        reading = self._read(batches, parser, plan, is_live)
        # In a task of its own, each token resumes one coroutine and not all of its callers.
        held = await (asyncio.create_task(reading) if plan.request.stream else reading)

        unsent = held + parser.finish()
        usage = parser.usage()
        with suppress(NoTokenizer):
            usage.prompt = usage.prompt or await backend.count_prompt(plan)
            if not parser.counted_reasoning_exactly:
                usage.reasoning = min(len(await backend.text_ids(parser.reply.reasoning)), usage.reasoning)
        return Attempt(parser.reply, unsent), usage

    async def _usage(self, parser: StreamParser, plan: Plan) -> Usage:
        """Returns the usage so far, with the prompt tokenized if the server has not counted it yet."""
        usage = parser.usage()
        with suppress(NoTokenizer):
            usage.prompt = usage.prompt or len(await self.target.backend.prompt_tokens(plan))
        return usage

    async def _read(self, batches: Batches, parser: StreamParser, plan: Plan, is_live: bool) -> list[Event]:
        """Parses each batch and sends on its events. Returns those that were held back for validation."""
        held: list[Event] = []
        holds_calls = plan.holds_calls
        async with aclosing(batches):
            async for batch in batches:
                parser.feed(batch)
                if parser.server_reason:
                    continue  # The server has finished, but its usage may still follow.
                if parser.is_cut:
                    break
                events = parser.take() if is_live else []
                if holds_calls:
                    events, calls = ([], events) if held else split_at_calls(plan, events)
                    held += calls
                if self._owes_prompt_usage and events and not self.prompt_usage.prompt:
                    usage = await self._usage(parser, plan)
                    self.prompt_usage = Usage(usage.prompt, 0, usage.cached)
                await self.send(events)
        return held

    def send(self, events: list[Event]) -> Awaitable[None]:
        """Sends events to the client, after which no other replica or attempt can replace them."""
        if events:
            self.has_sent = self.context.has_sent = True
        if self.plan.request.messages:
            self.reply.add(events)
        if self._inline_reasoning:
            events = self._inline_reasoning.convert(events)
        if self._owes_prompt_usage and events:
            self._owes_prompt_usage = False
            events = [PromptUsage(self.prompt_usage), *events]
        return self.context.send(self._index, events)


def split_at_calls(plan: Plan, events: list[Event]) -> tuple[list[Event], list[Event]]:
    """Splits events where the calls begin. If a call is required, text counts as a failed one."""
    kinds = (CallStart, Text) if plan.constraints and plan.constraints.call_required else (CallStart,)
    start = next((at for at, event in enumerate(events) if type(event) in kinds), len(events))
    return events[:start], events[start:]
