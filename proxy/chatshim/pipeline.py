"""The one path of every generation: plan, send, output. Fan-out, failover and retries wrap it."""

import asyncio
from functools import partial
from typing import Protocol

from chatshim import policy
from chatshim.backends.failover import on_some_replica
from chatshim.backends.generation import Caller, generate
from chatshim.backends.model import Model
from chatshim.backends.replica import Ready
from chatshim.events import Event, Finish, Reply, Usage
from chatshim.output import Output, find_fault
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
    if len(plans) == request.n == 1:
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
            tasks = [group.create_task(answer(index)) for index in range(len(plans) * request.n)]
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
        self.prompt_usage = Usage()

    async def answer(self, first: Plan) -> Usage:
        plan, profile = first, self._target.profile
        usage = Usage()
        unsent: list[Event] = []
        retries = 0
        while True:
            output, reply, spent = await on_some_replica(
                self._target,
                partial(self._generate, plan),
                partial(self._model.pick, first.request),
                lambda: self._sent,
                self._client.changes,
            )
            if plan is first:
                self.prompt_usage = Usage(spent.prompt, 0, spent.cached)
            usage += spent
            unsent += output.events
            if rest := policy.carry_on(plan, reply, spent.completion, profile):
                plan = rest
                continue
            fault = find_fault(plan.contract, reply) if plan.contract else None
            if fault and not self._sent and retries < profile.config.json_policy.retries:
                retries += 1
                plan, unsent = (
                    await asyncio.to_thread(policy.retry, first, fault.text, fault.problem, retries, profile),
                    [],
                )
                continue
            if fault and not fault.tolerated:
                raise fault.error()
            await self._client.send(self._index, [*unsent, Finish(reply.reason or "stop")])
            return usage

    async def _generate(self, plan: Plan, target: Ready) -> tuple[Output, Reply, Usage]:
        self._target, backend, client = target, target.backend, self._client
        output, reply = Output(plan), Reply()
        # Only a reply that may have to be taken back is held.
        live = plan.request.stream and not (plan.contract and plan.contract.relaxed)

        def keep(events: list[Event]) -> None:
            """With nothing to validate, all that matters is whether the model answered."""
            if plan.contract or not reply.has_answer:
                reply.add(events)

        async def flush() -> None:
            events = output.events if live else []
            if events:
                output.events = []
                self._sent = True
                keep(events)
            await client.send(self._index, events)

        call = await backend.lower(plan)
        client.changes += plan.changes + call.changes
        reason, usage = await generate(backend, plan, call, client, output, flush)
        reason = output.finish(reason)
        keep(output.events)
        reply.reason = reason
        return output, reply, usage
