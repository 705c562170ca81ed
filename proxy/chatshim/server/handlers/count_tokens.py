"""Counts the tokens that the model would get for a request, under the full policy."""

from typing import Any

from aiohttp import web

from chatshim import pipeline
from chatshim.api.codec import to_json
from chatshim.routing.model import Model
from chatshim.server.exchange import Exchange
from chatshim.server.handlers.generate import Decode, read_request


async def count_tokens(decode: Decode, exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    return await reply_with_count(decode, exchange, body, await exchange.find_model(body.get("model")))


async def reply_with_count(
    decode: Decode, exchange: Exchange, body: dict[str, Any], model: Model
) -> web.StreamResponse:
    """Replies in OpenAI's form, of which Anthropic's is a part."""
    tokens, _ = await measure_prompt(decode, exchange, body, model)
    return exchange.reply(to_json({"object": "response.input_tokens", "input_tokens": tokens}))


async def measure_prompt(
    decode: Decode, exchange: Exchange, body: dict[str, Any], model: Model
) -> tuple[int, int | None]:
    """Returns the number of tokens in a chat's prompt, and the size of the model's context."""
    codec = await read_request(decode, exchange, body, model)
    target, (plan,) = await pipeline.prepare(codec.request, model, exchange.work, memory=exchange.memory)
    exchange.changes += plan.changes
    return await target.backend.count_prompt(plan), target.profile.model_info.context
