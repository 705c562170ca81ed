"""`/chatshim/explain` returns a request's plan without sending it. `?spell=true` adds each token's text."""

from contextlib import suppress
from typing import Any

from aiohttp import web
from msgspec.structs import asdict

from chatshim import pipeline
from chatshim.api.chat import ChatCodec
from chatshim.api.codec import to_json
from chatshim.api.completions import CompletionsCodec
from chatshim.api.messages import MessagesCodec, is_messages_body
from chatshim.backends.base import NoTokenizer
from chatshim.backends.token_texts import token_texts
from chatshim.errors import BadRequest
from chatshim.plan import Plan, TokenPrompt
from chatshim.policy.explanation import explain_plan
from chatshim.routing.replica import Ready
from chatshim.server.exchange import Exchange
from chatshim.server.handlers import responses
from chatshim.server.handlers.generate import Decode, read_request


async def explain(exchange: Exchange) -> web.StreamResponse:
    spell = exchange.http.query.get("spell", "false")
    if spell not in ("true", "false"):
        raise BadRequest("'spell' must be true or false.", "spell", "invalid_value")
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    codec = await read_request(await _decoder(exchange, body), exchange, body, model)
    target, plans = await pipeline.prepare(codec.request, model, exchange.work, memory=exchange.memory)
    explained = [await _describe_plan(plan, target, spell == "true") for plan in plans]
    explanation = {
        "model": codec.request.model,
        "server": target.profile.server.name,
        "context": target.profile.model_info.context,
        **explained[0],
    }
    if len(explained) > 1:
        explanation["batch"] = explained
    return exchange.reply(await exchange.work(to_json, explanation))


async def _decoder(exchange: Exchange, body: dict[str, Any]) -> Decode:
    """Returns the decoder of the API that the body belongs to, known by the field that holds its input."""
    if "messages" in body:
        return MessagesCodec if exchange.is_anthropic_client or is_messages_body(body) else ChatCodec
    return await responses.decoder(exchange, body) if "input" in body else CompletionsCodec


async def _describe_plan(plan: Plan, target: Ready, with_token_texts: bool) -> dict[str, Any]:
    backend, explanation = target.backend, explain_plan(plan, target.profile)
    call = await backend.build_request(plan)
    explanation.changes += call.changes
    of_tokens: dict[str, Any] = {"token_count": None, "tokens": []} | (
        {"spelled": None} if with_token_texts else {}
    )
    with suppress(NoTokenizer):
        tokens = await backend.prompt_tokens(plan)
        of_tokens |= {"token_count": len(tokens), "tokens": tokens.json}
        if isinstance(plan.prompt, TokenPrompt):
            explanation.prompt = await backend.detokenize(plan.prompt.ids)
        if with_token_texts:
            of_tokens["spelled"] = await token_texts(backend, tokens)
    return asdict(explanation) | of_tokens | {"upstream": {"path": call.path, "body": call.body}}
