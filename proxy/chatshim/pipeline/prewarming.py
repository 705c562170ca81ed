"""`prewarm`: has an idle server read the start of a chat's next prompt, while the user reads the answer.

Many templates rewrite the history once a new user turn follows it, mostly by dropping reasoning. The server
would otherwise read everything after the first change while the user waits.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from os.path import commonprefix

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict

from chatshim import policy
from chatshim.backends.generation import generate
from chatshim.concurrency.scheduler import Work
from chatshim.config import Config
from chatshim.errors import ApiError
from chatshim.events import Reply, Usage
from chatshim.plan import Plan, TextPrompt, TokenPrompt
from chatshim.request import Message, Request
from chatshim.routing.affinity import conversation
from chatshim.routing.replica import Ready, Replica
from chatshim.store import is_redis

SLICE_TOKENS = 128
"""The new tokens in one request. A server finishes a batch that it has begun, so others may wait for one."""
PAUSE_SECONDS = 0.1
"""A program sends its next request within this time, and then prewarming has cost nothing."""

Headers = Callable[[], CIMultiDict[str]]

_USER_TEXTS = ("Yes", "1")
"""Two next turns with no token in common. What their prompts share, any other will have too."""
_CACHE_FIELDS = ("id_slot", "lora", "cache_salt")
"""The request fields that decide which cache a prompt goes to."""


class FinishedTurn(Struct):
    """A chat that has just been answered."""

    request: Request
    """As it was planned, with any reasoning that was recalled."""
    client_messages: list[Message]
    """As the client sent them."""
    plan: Plan
    reply: Reply
    target: Ready


class Prewarmer:
    """The prewarming of one worker, which is of at most one conversation on each replica."""

    def __init__(self, config: Config) -> None:
        self._is_only_process = config.workers == 1 and not is_redis(config.store)
        self._jobs: dict[Replica, _Job] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    def start(self, turn: FinishedTurn, work: Work, upstream_headers: Headers) -> None:
        """Starts prewarming in the background, if the chat is likely to go on and the replica is free."""
        replica = turn.target.replica
        if replica.in_flight or replica in self._jobs or not (_may_go_on(turn) and self._is_enabled(turn)):
            return
        job = self._jobs[replica] = _Job(turn, work, upstream_headers)
        job.task.add_done_callback(lambda _: self._jobs.pop(replica))

    async def make_way(self, replica: Replica, request: Request) -> None:
        """Ends the prewarming on a replica, for a real request that is about to be sent there."""
        if job := self._jobs.get(replica):
            await job.stop(request)

    def close(self) -> None:
        for job in self._jobs.values():
            job.task.cancel()

    def _is_enabled(self, turn: FinishedTurn) -> bool:
        profile = turn.target.profile
        if not profile.server.takes_ids or turn.request.extra.get("cache_prompt") is False:
            return False
        if profile.config.prewarm != "auto":
            return profile.config.prewarm
        # Another process would not know to wait for the slice, and its request would miss the busy slot.
        return profile.server.reports_idle and (self._is_only_process or profile.model_info.slots == 1)


class _Job:
    """Prewarms one conversation."""

    def __init__(self, turn: FinishedTurn, work: Work, upstream_headers: Headers) -> None:
        self._turn = turn
        self._work = work
        self._upstream_headers = upstream_headers
        self._is_auto = turn.target.profile.config.prewarm == "auto"
        self._is_reading = False
        self._is_stopped = False
        self.task = asyncio.create_task(self._run())

    async def stop(self, request: Request) -> None:
        """Stops at once, except that the conversation's own next turn waits for the end of the slice.

        It needs those tokens anyway, and while its slot is busy the server would give it another, empty one.
        """
        self._is_stopped = True
        if self._is_reading and conversation(request, None) == conversation(self._turn.request, None):
            await asyncio.wait([self.task])
        else:
            self.task.cancel()

    async def _run(self) -> None:
        await asyncio.sleep(PAUSE_SECONDS)
        with suppress(ApiError):  # The next turn meets the same error, if it lasts, and reports it.
            plan = await self._plan_next_turn(_USER_TEXTS[0])
            if _is_rewritten(self._turn, plan) and await self._is_idle():
                await self._read_in_slices(plan, await self._plan_next_turn(_USER_TEXTS[1]))

    async def _plan_next_turn(self, user_text: str) -> Plan:
        turn = self._turn
        reasoning = turn.reply.reasoning if _returns_reasoning(turn.client_messages) else None
        answer = Message("assistant", turn.reply.text, reasoning=reasoning)
        request = replace(
            turn.request, messages=[*(turn.request.messages or ()), answer, Message("user", user_text)]
        )
        return (await self._work(policy.plan, request, turn.target.profile))[0]

    async def _read_in_slices(self, *next_plans: Plan) -> None:
        target = self._turn.target
        last, *upcoming = [
            await target.backend.prompt_tokens(plan) for plan in (self._turn.plan, *next_plans)
        ]
        prefix = await self._work(_shared_start, *upcoming)
        # A slice that ended before the first change would make the server forget what follows it.
        cached = len(await self._work(_shared_start, last, prefix))
        if len(prefix) >= (target.profile.model_info.context or inf):
            return
        is_first = True
        while 0 < cached < len(prefix) and await self._is_idle():
            # llama.cpp picks the slot that holds most of a prompt, and failing that evicts another.
            end = cached + min(SLICE_TOKENS, max(cached - 1, 1))
            usage = await self._read(prefix[:end])
            has_lost_last_slice = not is_first and usage.cached < cached - SLICE_TOKENS
            if self._is_stopped or (self._is_auto and has_lost_last_slice):
                return
            cached, is_first = end, False

    async def _is_idle(self) -> bool:
        """Asks the server too, since other clients may use it. Under `auto`, it has to say so."""
        target = self._turn.target
        is_idle = await target.backend.is_idle()
        return not target.replica.in_flight and (not self._is_auto if is_idle is None else is_idle)

    async def _read(self, ids: list[int]) -> Usage:
        """Has the server evaluate a prompt. The one token that it samples does not enter its cache."""
        given, backend = self._turn.request, self._turn.target.backend
        extra = {name: given.extra[name] for name in _CACHE_FIELDS if name in given.extra}
        request = Request(given.model, given.upstream_model, prompts=[ids], max_tokens=1, extra=extra)
        plan = Plan(request, TokenPrompt(ids), [])
        headers = self._upstream_headers()
        headers["X-Request-Id"] += "-prewarm"
        upstream_request = await backend.build_request(plan)
        self._is_reading = True
        async for _ in generate(backend, plan, upstream_request, headers, lambda _: None):
            pass
        self._is_reading = False
        return upstream_request.decoder.usage


def _shared_start(*prompts: Iterable[int]) -> list[int]:
    return [*commonprefix([[*ids] for ids in prompts])]  # noqa: RUF071


def _may_go_on(turn: FinishedTurn) -> bool:
    """Whether this is a final answer, in a chat of text that has used tools or has had an earlier turn."""
    messages, is_rendered = turn.client_messages, isinstance(turn.plan.prompt, TextPrompt)
    if not (messages and is_rendered and turn.reply.reason == "stop") or messages[-1].role == "assistant":
        return False
    # Token ids cannot stand for an image, so a slice would make the server forget all from the first one on.
    has_media = any(message.parts for message in messages)
    return not has_media and any(message.role == "assistant" for message in messages)


def _returns_reasoning(messages: list[Message]) -> bool:
    """Guesses if a client will return an answer's reasoning, by its earlier answers or else its calls."""
    turns = [message for message in messages if message.role == "assistant"]
    return any(turn.reasoning for turn in [turn for turn in turns if not turn.tool_calls] or turns)


def _is_rewritten(turn: FinishedTurn, next_plan: Plan) -> bool:
    """Whether the next prompt departs from the last one, or leaves out the answer's reasoning."""
    last, upcoming = turn.plan.prompt, next_plan.prompt
    if not (isinstance(last, TextPrompt) and isinstance(upcoming, TextPrompt)):
        return False
    before, after = last.text, upcoming.text
    return not after.startswith(before) or turn.reply.reasoning.strip() not in after[len(before) :]
