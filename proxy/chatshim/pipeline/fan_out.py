"""Splits a request into its prompts and choices, and runs those side by side within limits on memory."""

import asyncio

import msgspec
from msgspec.structs import replace

from chatshim import policy
from chatshim.concurrency.scheduler import Work
from chatshim.errors import BadRequest
from chatshim.events import Usage
from chatshim.pipeline.generation import Choice, RequestContext, make_plan
from chatshim.pipeline.reasoning_memory import ReasoningMemory
from chatshim.pipeline.retries import answer
from chatshim.plan import Plan
from chatshim.request import Request
from chatshim.routing.model import Model
from chatshim.routing.replica import Ready

PARALLEL_CHOICES = 32
"""How many of one request's choices are generated at a time, if the request is small."""
MAX_SENT_COPY_BYTES = 1_000_000_000
"""The limit on the copies of a request that its choices send, one after another."""
MAX_HELD_COPY_BYTES = 4_000_000
"""The limit on those copies where all the plans are in memory at once."""


async def prepare(
    request: Request,
    model: Model,
    work: Work,
    *,
    must_render: bool = False,
    memory: ReasoningMemory | None = None,
) -> tuple[Ready, list[Plan]]:
    """Returns the replica for a request and the plan for each of its prompts, without generating."""
    target = await model.pick(request)
    if memory:
        request = await memory.recall(request, target)
    plans: list[Plan] = []
    for part in _split_by_prompt(request):
        if len(plans) == 1:
            shared = await work(_shared_size, request, plans[0])
            _check_copies(len(request.prompts) - 1, shared, MAX_HELD_COPY_BYTES)
        plans.append(await make_plan(part, target, work, must_render=must_render))
    return target, plans


async def run_choices(
    request: Request, model: Model, target: Ready, context: RequestContext
) -> tuple[Usage, Choice | None]:
    """Generates every choice of a request. Returns the usage, and the choice if there is only one."""
    work = context.work
    if request.messages and (defaults := await target.backend.chat_defaults()):
        request = replace(request, extra=defaults | request.extra)
    parts = _split_by_prompt(request)
    plan = await make_plan(parts[0], target, work)
    if request.choices == 1:
        await answer(choice := Choice(0, plan, model, target, context))
        return choice.usage, choice

    shared = await work(_shared_size, request, plan)
    _check_copies(request.choices, shared, MAX_SENT_COPY_BYTES)
    size = shared + max(map(len, request.prompts), default=0)
    usages: list[Usage] = []

    async def run_choice(index: int, plan: Plan) -> None:
        choice = Choice(index, policy.nth_choice(plan, index % request.n), model, target, context)
        await answer(choice)
        # A prompt counts once, however many choices it has.
        usages.append(choice.usage - choice.prompt_usage if index % request.n else choice.usage)
        slots.release()

    try:
        with work.copies(min(request.choices, PARALLEL_CHOICES), size) as parallel:
            slots = asyncio.Semaphore(parallel)
            async with asyncio.TaskGroup() as group:
                for index in range(request.choices):
                    await slots.acquire()
                    if index and not index % request.n:
                        plan = await make_plan(parts[index // request.n], target, work)
                    group.create_task(run_choice(index, plan))
                    await asyncio.sleep(0)  # Other requests get a turn between two choices.
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return sum(usages, Usage()), None


def _split_by_prompt(request: Request) -> list[Request]:
    return [replace(request, prompts=[prompt]) for prompt in request.prompts] or [request]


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
