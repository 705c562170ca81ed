"""Runs a request as one turn of a conversation: restores earlier turns before it, and prewarms after it."""

from chatshim.errors import BadRequest
from chatshim.events import Usage
from chatshim.pipeline.fan_out import run_choices
from chatshim.pipeline.generation import RequestContext
from chatshim.pipeline.prewarming import FinishedTurn
from chatshim.request import Request
from chatshim.routing.model import Model


async def run(request: Request, model: Model, context: RequestContext) -> Usage:
    """Generates every choice of a request, gives the events to `context.send`, and returns the usage."""
    target = await model.pick(request)
    await context.prewarmer.make_way(target.replica, request)
    restored, known_changes = await context.memory.recall(request, target), len(context.changes)
    try:
        usage, choice = await run_choices(restored, model, target, context)
    except BadRequest:
        if restored is request or context.has_sent:
            raise
        # What the client sent may be accepted where more is not, as when the context is nearly full.
        del context.changes[known_changes:]
        usage, choice = await run_choices(restored := request, model, target, context)
    if choice and request.messages:
        turn = FinishedTurn(restored, request.messages, choice.plan, choice.reply, choice.target)
        context.prewarmer.start(turn, context.work, context.upstream_headers)
    return usage
