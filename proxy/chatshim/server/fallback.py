"""Moves a request on to a model's `fallback` if that model cannot answer and has sent nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from chatshim.backends.http.errors import UpstreamError
from chatshim.errors import ApiError
from chatshim.json_values import walk_json
from chatshim.request import Change
from chatshim.routing.catalog import is_allowed
from chatshim.routing.failover import MAX_DELIVERIES
from chatshim.routing.model import Model
from chatshim.server.exchange import Exchange

RECOVERY_SECONDS = 0.5
"""How long a request waits for a model that is known to be down, if another could answer."""
_TOKEN_ID_FIELDS = ("logit_bias", "stop_token_ids", "allowed_token_ids")

T = TypeVar("T")


def calls_for_fallback(error: ApiError) -> bool:
    """Whether an error says that the model is down or overloaded, or that the prompt does not fit it."""
    return isinstance(error, UpstreamError) or error.code in (
        "upstream_unavailable",
        "context_length_exceeded",
    )


async def with_fallback(
    exchange: Exchange,
    model: Model,
    body: dict[str, Any],
    attempt: Callable[[Model, dict[str, Any]], Awaitable[T]],
) -> T:
    """Runs `attempt` for the model, and then for each fallback in turn, on a body that names that model."""
    if not model.config.fallback:
        return await attempt(model, body)
    exchange.fallbacks = await _usable_fallbacks(exchange, model, body)
    errors: list[ApiError] = []
    moves = [*exchange.changes]
    while True:
        try:
            if exchange.fallbacks:
                await _require_not_down(model)
            return await attempt(model, body)
        except ApiError as error:
            if not calls_for_fallback(error):
                raise
            errors.append(error)
            # The request may be what kills the servers, so it must not go round them all.
            broken = sum(one.code == "upstream_error" for one in errors)
            if not exchange.fallbacks or broken == MAX_DELIVERIES:
                # A client that is told of a prompt or a route that a stand-in refuses would not try again.
                raise next((one for one in errors if one.status not in (400, 404)), errors[0]) from None
            moves.append(Change("fallback", f"The model {model.public_name} failed with {error.code}."))
        model = exchange.fallbacks.pop(0)
        await exchange.admit(model)
        body = body | {"model": model.public_name}
        exchange.changes[:], exchange.first_token = moves, None
        exchange.answered({})
        if exchange.capture:
            exchange.capture.start_over()


async def _usable_fallbacks(exchange: Exchange, model: Model, body: dict[str, Any]) -> list[Model]:
    """Returns the fallbacks that the client may use, and to which its request means the same."""
    gateway, key = exchange.gateway, exchange.key
    fallbacks = [
        other
        for other in gateway.catalog.fallbacks(model)
        if is_allowed(other.public_name, key.models) and key.opens(other.config)
    ]
    if exchange.origin and (allowing := await gateway.cors.allowing(exchange.origin)):
        fallbacks = [other for other in fallbacks if other in allowing]
    if await exchange.work(_holds_token_ids, body):
        fallbacks = [other for other in fallbacks if _signatures(other) & _signatures(model)]
    return fallbacks


def _holds_token_ids(body: dict[str, Any]) -> bool:
    in_prompt = any(type(value) is int for value in walk_json(body.get("prompt")))
    return in_prompt or any(map(body.get, _TOKEN_ID_FIELDS))


def _signatures(model: Model) -> set[object]:
    return {replica.signature for replica in model.replicas if replica.signature}


async def _require_not_down(model: Model) -> None:
    """Waits only a moment for a model that is down, since a host that is off takes seconds to time out."""
    if not model.is_ready and all(check.done() for check in model.first_checks):
        await asyncio.wait([replica.check() for replica in model.replicas], timeout=RECOVERY_SECONDS)
        if not model.is_ready:
            raise model.unavailable()
