"""The one path of every generation: plan, send, output. Fan-out, failover and retries wrap it."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from chatshim import policy
from chatshim.backends.failover import on_some_replica
from chatshim.backends.generation import Caller, generate
from chatshim.backends.model import Model
from chatshim.backends.replica import Ready
from chatshim.errors import ApiError
from chatshim.events import Event, Finish, Reply, Usage
from chatshim.output import InlineReasoning, Output, find_fault
from chatshim.plan import Plan
from chatshim.request import Change, Request

PARALLEL_CHOICES = 32
"""How many of one request's choices are generated at a time."""


class Client(Caller, Protocol):
    """The client's side of an exchange."""

    is_large: bool
    """Work on this request could hold up others, so it belongs in a thread."""
    changes: list[Change]

    async def send(self, choice: int, events: list[Event]) -> None:
        """With no events: the server is at work, but nothing can be sent yet."""


async def prepare(
    request: Request, model: Model, is_large: bool, *, must_render: bool = False
) -> tuple[Ready, list[Plan]]:
    """The plans for a request, and the replica to send them to."""
    target = await model.pick(request)
    if is_large or not policy.is_compiled(request, target.profile):
        return target, await asyncio.to_thread(policy.plan, request, target.profile, must_render=must_render)
    return target, policy.plan(request, target.profile, must_render=must_render)


async def run(request: Request, model: Model, client: Client) -> Usage:
    target, plans = await prepare(request, model, client.is_large)
    if request.choices == 1:
        return await _Choice(0, model, target, client).answer(plans[0])

    turns = asyncio.Semaphore(PARALLEL_CHOICES)

    async def answer(index: int) -> Usage:
        async with turns:
            plan = policy.nth_choice(plans[index // request.n], index % request.n)
            choice = _Choice(index, model, target, client)
            usage = await choice.answer(plan)
            # A prompt counts once, however many choices it has.
            return usage - choice.prompt_usage if index % request.n else usage

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(answer(index)) for index in range(request.choices)]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return sum((task.result() for task in tasks), Usage())


class _Choice:
    """One choice of a reply, over as many generations as it takes."""

    def __init__(self, index: int, model: Model, target: Ready, client: Client) -> None:
        self._index = index
        self._model = model
        self._target = target
        self._client = client
        self._sent = False
        self._inline: InlineReasoning | None = None
        self._usage = Usage()
        self.prompt_usage = Usage()

    async def answer(self, first: Plan) -> Usage:
        profile = self._target.profile
        if profile.templating and first.request.extra.get("reasoning_format") == "none":
            self._inline = InlineReasoning(profile.templating.reply)
        unsent, reply = await self._attempt(first)
        fault = find_fault(first.contract, reply) if first.contract else None
        retries = 0
        while fault and first.contract and not self._sent and retries < profile.config.json_policy.retries:
            retries += 1
            try:
                again = await asyncio.to_thread(policy.retry, first, fault, retries, profile)
                unsent, reply = await self._attempt(again)
            except ApiError as error:
                # The client's own prompt did fit, so the failure to report is the reply's.
                if error.code != "context_length_exceeded":
                    raise
                break
            fault = find_fault(first.contract, reply)
        if fault and not fault.tolerated:
            raise fault.error()
        await self._send([*unsent, Finish(reply.reason or "stop")])
        return self._usage

    async def _attempt(self, plan: Plan) -> tuple[list[Event], Reply]:
        """One reply, and what the client has yet to get of it."""
        unsent: list[Event] = []
        first = plan
        while True:
            events, reply, spent = await on_some_replica(
                self._target,
                partial(self._generate, plan),
                partial(self._model.pick, plan.request),
                lambda: self._sent,
                self._client.changes,
            )
            if not self.prompt_usage.prompt:
                self.prompt_usage = Usage(spent.prompt, 0, spent.cached)
            # The prompt of a continuation repeats what is counted already.
            self._usage += spent if plan is first else replace(spent, prompt=0, cached=0)
            unsent += events
            rest = policy.carry_on(plan, reply, spent.completion, self._target.profile)
            if rest is None:
                return unsent, reply
            plan = rest
            if unsent and plan.is_live:
                self._sent = True
                await self._send(unsent)
                unsent = []

    async def _generate(self, plan: Plan, target: Ready) -> tuple[list[Event], Reply, Usage]:
        self._target, backend, client = target, target.backend, self._client
        output, live = Output(plan), plan.is_live

        def flush() -> Awaitable[None]:
            events = output.take() if live else []
            if events:
                self._sent = True
            return self._send(events)

        call = await backend.lower(plan)
        client.changes += plan.changes + call.changes
        reason, usage = await generate(backend, plan, call, client, output, flush)
        events = output.finish(reason)
        if not (output.counter.is_exact or usage.reasoning):
            usage.reasoning = min(len(await backend.text_ids(output.reply.reasoning)), output.counter.tokens)
        return events, output.reply, output.usage(usage)

    def _send(self, events: list[Event]) -> Awaitable[None]:
        return self._client.send(self._index, self._inline.convert(events) if self._inline else events)
