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
from chatshim.events import CallStart, Event, Finish, Reply, Usage
from chatshim.output import CallHold, InlineReasoning, Output, find_fault, split_at_calls
from chatshim.plan import Fault, Plan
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
        self._call_sent = False
        self._inline: InlineReasoning | None = None
        self._usage = Usage()
        self.prompt_usage = Usage()

    async def answer(self, first: Plan) -> Usage:
        profile = self._target.profile
        if profile.templating and first.request.extra.get("reasoning_format") == "none":
            self._inline = InlineReasoning(profile.templating.reply)
        unsent, reply = await self._attempt(first)
        if fault := find_fault(first, reply):
            unsent, reply = await self._retry(first, unsent, reply, fault)
        await self._send([*unsent, Finish(reply.reason or "stop")])
        return self._usage

    async def _retry(
        self, first: Plan, unsent: list[Event], reply: Reply, fault: Fault
    ) -> tuple[list[Event], Reply]:
        """Replaces what the client has not yet got of a failed reply, or raises its fault."""
        profile = self._target.profile
        # The first attempt under a grammar does not count as a retry.
        retries = profile.config.json_policy.retries + (fault.in_calls and not first.grammar)
        before_calls = split_at_calls(first, unsent)[0]
        for number in range(1, retries + 1):
            if self._call_sent or (self._sent and not fault.in_calls):
                break
            plan = await asyncio.to_thread(policy.retry, first, reply, fault, number, profile)
            try:
                events, again = await self._attempt(plan, is_held=fault.in_calls)
            except ApiError as error:
                # The client's own prompt did fit, so the failure to report is the reply's.
                if error.code != "context_length_exceeded":
                    raise
                break
            if fault.in_calls:
                events = before_calls + split_at_calls(plan, events)[1]
            if (next_fault := find_fault(plan, again)) is None:
                return events, again
            # A call that can be delivered is not given up for a worse reply.
            if next_fault.tolerated or not fault.tolerated:
                unsent, reply, fault = events, again, next_fault
        if not fault.tolerated:
            raise fault.error()
        return unsent, reply

    async def _attempt(self, plan: Plan, *, is_held: bool = False) -> tuple[list[Event], Reply]:
        """One reply, and what the client has yet to get of it."""
        unsent: list[Event] = []
        first = plan
        while True:
            events, reply, spent = await on_some_replica(
                self._target,
                partial(self._generate, plan, plan.is_live and not is_held),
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
            if unsent and plan.is_live and not is_held:
                self._sent = True
                await self._send(unsent)
                unsent = []

    async def _generate(self, plan: Plan, live: bool, target: Ready) -> tuple[list[Event], Reply, Usage]:
        self._target, backend, client = target, target.backend, self._client
        output, hold = Output(plan), CallHold(plan) if plan.holds_calls else None

        def flush() -> Awaitable[None]:
            events = output.take() if live else []
            if hold:
                events = hold.release(events)
            if events:
                self._sent = True
                for event in events:
                    self._call_sent |= type(event) is CallStart
            return self._send(events)

        call = await backend.lower(plan)
        client.changes += plan.changes + call.changes
        reason, usage = await generate(backend, plan, call, client, output, flush)
        events = (hold.held if hold else []) + output.finish(reason)
        if not (output.counter.is_exact or usage.reasoning):
            usage.reasoning = min(len(await backend.text_ids(output.reply.reasoning)), output.counter.tokens)
        return events, output.reply, output.usage(usage)

    def _send(self, events: list[Event]) -> Awaitable[None]:
        return self._client.send(self._index, self._inline.convert(events) if self._inline else events)
