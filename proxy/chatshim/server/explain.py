"""`/chatshim/explain`: a request's plan, not sent."""

from typing import Any

from aiohttp import web

from chatshim import pipeline
from chatshim.api.chat import ChatCodec
from chatshim.api.codec import to_json
from chatshim.api.completions import CompletionsCodec
from chatshim.backends.base import Backend
from chatshim.plan import Plan, TextPrompt, TokenPrompt
from chatshim.server.exchange import Exchange
from chatshim.server.generate import read_request


async def explain(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    codec = await read_request(ChatCodec if "messages" in body else CompletionsCodec, exchange, body, model)
    target, plans = await pipeline.prepare(codec.request, model, exchange.is_large)
    first, *others = [await _explained(plan, target.backend) for plan in plans]
    explanation = {"model": codec.request.model, **first}
    if others:
        explanation["batch"] = [first, *others]
    return exchange.reply(await exchange.work(to_json, explanation))


async def _explained(plan: Plan, backend: Backend) -> dict[str, Any]:
    call = await backend.lower(plan)
    prompt = None
    if isinstance(plan.prompt, TextPrompt):
        prompt = plan.prompt.text
    elif isinstance(plan.prompt, TokenPrompt):
        prompt = await backend.detokenize(plan.prompt.ids)
    return {
        "prompt": prompt,
        "tokens": await backend.prompt_tokens(plan),
        "grammar": plan.grammar,
        "upstream": {"path": call.path, "body": call.body},
        "changes": plan.changes + call.changes,
    }
