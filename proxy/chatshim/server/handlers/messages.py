"""The handlers of Anthropic's `/v1/messages`, which generate a message or count its prompt's tokens."""

from contextlib import suppress
from functools import partial

from aiohttp import web

from chatshim.api.messages import MessagesCodec
from chatshim.errors import ApiError
from chatshim.server.exchange import MESSAGES_PATHS, Exchange, Route
from chatshim.server.handlers.count_tokens import count_tokens, measure_prompt
from chatshim.server.handlers.generate import answer


async def _create(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.read_json()
    model = await exchange.find_model(body.get("model"))
    try:
        return await answer(MessagesCodec, exchange, body, model)
    except ApiError as error:
        # This API's message about an overflow has the counts, which only llama.cpp reports.
        if error.code == "context_length_exceeded" and "n_prompt_tokens" not in error.details:
            with suppress(ApiError):
                tokens, context = await measure_prompt(MessagesCodec, exchange, body, model)
                error.details = {**error.details, "n_prompt_tokens": tokens, "n_ctx": context}
        raise


ROUTES = [
    route
    for path in MESSAGES_PATHS
    for route in (
        Route("POST", path, _create),
        Route("POST", f"{path}/count_tokens", partial(count_tokens, MessagesCodec)),
    )
]
