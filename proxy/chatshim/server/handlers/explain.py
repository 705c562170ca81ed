"""`/chatshim/explain` returns a request's plan without sending it. `?spell=true` adds each token's text."""

from typing import Any

from aiohttp import web

from chatshim import pipeline
from chatshim.api.chat import ChatCodec
from chatshim.api.codec import to_json
from chatshim.api.completions import CompletionsCodec
from chatshim.api.messages import MessagesCodec, is_messages_body
from chatshim.backends.token_texts import token_texts
from chatshim.errors import BadRequest
from chatshim.plan import Plan, ServerChat, TextPrompt, TokenPrompt
from chatshim.profile import Profile
from chatshim.routing.replica import Ready
from chatshim.server.exchange import Exchange
from chatshim.server.handlers import responses
from chatshim.server.handlers.generate import Decode, read_request
from chatshim.server.handlers.messages import is_anthropic_client


async def explain(exchange: Exchange) -> web.StreamResponse:
    spell = exchange.http.query.get("spell", "false")
    if spell not in ("true", "false"):
        raise BadRequest("'spell' must be true or false.", "spell", "invalid_value")
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    codec = await read_request(await _decoder(exchange, body), exchange, body, model)
    target, plans = await pipeline.prepare(codec.request, model, exchange.work)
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
        return MessagesCodec if is_anthropic_client(exchange) or is_messages_body(body) else ChatCodec
    return await responses.decoder(exchange, body) if "input" in body else CompletionsCodec


async def _describe_plan(plan: Plan, target: Ready, with_token_texts: bool) -> dict[str, Any]:
    backend, profile = target.backend, target.profile
    call = await backend.build_request(plan)
    tokens = await backend.prompt_tokens(plan)
    prompt = None
    if isinstance(plan.prompt, TextPrompt):
        prompt = plan.prompt.text
    elif isinstance(plan.prompt, TokenPrompt):
        prompt = await backend.detokenize(plan.prompt.ids)
    explained: dict[str, Any] = {
        "template": _template_source(plan, profile),
        "prompt": prompt,
        "token_count": len(tokens),
        "tokens": tokens.json,
        "changes": plan.changes + call.changes,
        "stops": plan.answer_stops + plan.stops,
        "grammar": plan.grammar,
        "relaxed": plan.constraints.relaxed if plan.constraints else (),
        "upstream": {"path": call.path, "body": call.body},
    }
    if with_token_texts:
        explained["spelled"] = await token_texts(backend, tokens)
    return explained


def _template_source(plan: Plan, profile: Profile) -> str | None:
    """Returns where the template came from, or None for a raw prompt."""
    if isinstance(plan.prompt, ServerChat):
        return "applied by the server"
    if plan.request.messages is None or profile.templating is None:
        return None
    return profile.templating.chat.template.name
