"""The one path of every generation: plan, send, output. Fan-out, failover and retries wrap it."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import Protocol

import msgspec
from msgspec.structs import replace

from chatshim import policy
from chatshim.backends.generation import Caller, generate
from chatshim.errors import ApiError, BadRequest
from chatshim.events import CallStart, Event, Finish, Reply, Usage
from chatshim.parsers.stream import CallHold, InlineReasoning, Output, split_at_calls, validate_reply
from chatshim.plan import Plan, ValidationFailure
from chatshim.request import Change, Request
from chatshim.routing.failover import on_some_replica
from chatshim.routing.model import Model
from chatshim.routing.replica import Ready
from chatshim.scheduling import Work

PARALLEL_CHOICES = 32
"""How many of one request's choices are generated at a time, if their copies of it are small."""
MAX_SENT_COPY_BYTES = 1_000_000_000
"""What all the choices of one request may repeat of it, one after another."""
MAX_HELD_COPY_BYTES = 4_000_000
"""The same, where all the plans exist at once."""


class Client(Caller, Protocol):
    """The client's side of an exchange."""

    work: Work
    changes: list[Change]

    async def send(self, choice: int, events: list[Event]) -> None:
        """With no events: the server is at work, but nothing can be sent yet."""


async def prepare(
    request: Request, model: Model, work: Work, *, must_render: bool = False
) -> tuple[Ready, list[Plan]]:
    """Returns the replica for a request, and all of its plans at once."""
    target = await model.pick(request)
    plans: list[Plan] = []
    for part in _one_for_each_prompt(request):
        if len(plans) == 1:
            shared = await work(_shared_size, request, plans[0])
            _check_copies(len(request.prompts) - 1, shared, MAX_HELD_COPY_BYTES)
        plans.append(await _plan(part, target, work, must_render))
    return target, plans


async def run(request: Request, model: Model, client: Client) -> Usage:
    target, work = await model.pick(request), client.work
    if request.messages and (defaults := await target.backend.chat_defaults()):
        request = replace(request, extra=defaults | request.extra)
    parts = _one_for_each_prompt(request)
    plan = await _plan(parts[0], target, work)
    if request.choices == 1:
        return await _Choice(0, model, target, client).answer(plan)

    shared = await work(_shared_size, request, plan)
    _check_copies(request.choices, shared, MAX_SENT_COPY_BYTES)
    size = shared + max(map(len, request.prompts), default=0)
    usages: list[Usage] = []

    async def answer(index: int, plan: Plan) -> None:
        choice = _Choice(index, model, target, client)
        usage = await choice.answer(policy.nth_choice(plan, index % request.n))
        # A prompt counts once, however many choices it has.
        usages.append(usage - choice.prompt_usage if index % request.n else usage)
        turns.release()

    try:
        with work.copies(min(request.choices, PARALLEL_CHOICES), size) as parallel:
            turns = asyncio.Semaphore(parallel)
            async with asyncio.TaskGroup() as group:
                for index in range(request.choices):
                    await turns.acquire()
                    if index and not index % request.n:
                        plan = await _plan(parts[index // request.n], target, work)
                    group.create_task(answer(index, plan))
                    await asyncio.sleep(0)  # Other requests get a turn between two choices.
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return sum(usages, Usage())


def _one_for_each_prompt(request: Request) -> list[Request]:
    if len(request.prompts) < 2:
        return [request]
    return [replace(request, prompts=[prompt]) for prompt in request.prompts]


async def _plan(request: Request, target: Ready, work: Work, must_render: bool = False) -> Plan:
    return (await work(policy.plan, request, target.profile, must_render=must_render))[0]


def _shared_size(request: Request, plan: Plan) -> int:
    """Returns about how many bytes each choice repeats: the grammar, and all of the request but `prompts`."""
    return len(msgspec.json.encode(replace(request, prompts=[]))) + len(plan.grammar or "")


def _check_copies(count: int, size: int, limit: int) -> None:
    if count * size > limit:
        message = (
            f"The request would be copied for each of its prompts and choices, to over {limit:,} bytes. "
            "Ask for fewer at a time."
        )
        raise BadRequest(message, code="request_too_large")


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
        if fault := await self._fault(first, reply):
            unsent, reply = await self._retry(first, unsent, reply, fault)
        await self._send([*unsent, Finish(reply.reason or "stop")])
        return self._usage

    async def _retry(
        self, first: Plan, unsent: list[Event], reply: Reply, fault: ValidationFailure
    ) -> tuple[list[Event], Reply]:
        """Replaces what the client has not yet got of a failed reply, or raises its fault."""
        profile = self._target.profile
        # The first attempt under a grammar does not count as a retry.
        retries = profile.config.json_policy.retries + (fault.in_calls and not first.grammar)
        before_calls = split_at_calls(first, unsent)[0]
        for number in range(1, retries + 1):
            if self._call_sent or (self._sent and not fault.in_calls):
                break
            plan = await self._client.work(policy.retry, first, reply, fault, number, profile)
            if plan.constraints is None:  # Nothing would make the model call again.
                break
            try:
                events, again = await self._attempt(plan, is_held=fault.in_calls)
            except ApiError as error:
                # The client's own prompt did fit, so the failure to report is the reply's.
                if error.code != "context_length_exceeded":
                    raise
                break
            if fault.in_calls:
                events = before_calls + split_at_calls(plan, events)[1]
            if (next_fault := await self._fault(plan, again)) is None:
                return events, again
            # A call that can be delivered is not given up for a worse reply.
            if next_fault.tolerated or not fault.tolerated:
                unsent, reply, fault = events, again, next_fault
        if not fault.tolerated:
            raise fault.error()
        return unsent, reply

    async def _fault(self, plan: Plan, reply: Reply) -> ValidationFailure | None:
        if not (plan.constraints or plan.parser_config):
            return None
        return await self._client.work.run_unknown(partial(validate_reply, plan, reply))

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
            carry_on = partial(policy.continuation_plan, plan, reply, spent.completion, self._target.profile)
            # Only a reply with no answer can need the chat rendered again.
            work = self._client.work
            rest = await (work.run(carry_on, cost=0) if reply.has_answer else work(carry_on))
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

        call = await backend.build_request(plan)
        changes = plan.changes + call.changes
        # A schema can bring thousands of changes, which further choices would only repeat.
        client.changes += {change.rule: change for change in changes}.values() if self._index else changes
        reason, usage = await generate(backend, plan, call, client, output, flush)
        events = (hold.held if hold else []) + output.finish(reason)
        if not (output.counter.is_exact or usage.reasoning):
            usage.reasoning = min(len(await backend.text_ids(output.reply.reasoning)), output.counter.tokens)
        return events, output.reply, output.usage(usage)

    def _send(self, events: list[Event]) -> Awaitable[None]:
        return self._client.send(self._index, self._inline.convert(events) if self._inline else events)
