"""Generates a choice again when its reply fails validation."""

from functools import partial

from chatshim import policy
from chatshim.errors import ApiError
from chatshim.events import Finish, Reply
from chatshim.pipeline.generation import Attempt, Choice, split_at_calls
from chatshim.pipeline.validation import validate_reply
from chatshim.plan import Plan, ValidationFailure


async def answer(choice: Choice) -> None:
    """Sends the client a valid reply for the choice, or raises the reason why there is none."""
    attempt = await choice.attempt(choice.plan)
    if failure := await _validate(choice, choice.plan, attempt.reply):
        attempt = await _retry(choice, attempt, failure)
    await choice.send([*attempt.unsent, Finish(attempt.reply.reason or "stop", attempt.reply.met_stop)])
    await choice.context.memory.remember(choice.plan.request, choice.reply, choice.target)


async def _retry(choice: Choice, best: Attempt, failure: ValidationFailure) -> Attempt:
    """Replaces the part of a failed reply that the client has not been sent, or raises the failure."""
    first, profile = choice.plan, choice.target.profile
    # The first attempt under a grammar does not count as a retry.
    retries = profile.config.json_policy.retries + (failure.in_calls and not first.grammar)
    before_calls = split_at_calls(first, best.unsent)[0]
    for number in range(1, retries + 1):
        if choice.reply.calls or (choice.has_sent and not failure.in_calls):
            break
        plan = await choice.context.work(policy.retry, first, best.reply, failure, number, profile)
        if plan.constraints is None:  # Nothing would make the model call again.
            break
        try:
            attempt = await choice.attempt(plan, may_stream=not failure.in_calls)
        except ApiError as error:
            # The client's own prompt did fit, so the failure to report is the reply's.
            if error.code != "context_length_exceeded":
                raise
            break
        if failure.in_calls:
            attempt.unsent = before_calls + split_at_calls(plan, attempt.unsent)[1]
        if (next_failure := await _validate(choice, plan, attempt.reply)) is None:
            return attempt
        # A call that can be delivered is not given up for a worse reply.
        if next_failure.tolerated or not failure.tolerated:
            best, failure = attempt, next_failure
    if not failure.tolerated:
        raise failure.error()
    return best


async def _validate(choice: Choice, plan: Plan, reply: Reply) -> ValidationFailure | None:
    if not (plan.constraints or plan.parser_config):
        return None
    return await choice.context.work.run_unknown(partial(validate_reply, plan, reply))
