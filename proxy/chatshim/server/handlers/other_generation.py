"""Keeps the servers' other routes that generate from being a way round a model's settings.

A request is served by the pipeline where chatshim knows its form. Otherwise it is relayed if the policy has
nothing to add to it, and refused if it has.
"""

from typing import Any

from aiohttp import web
from msgspec import Struct

from chatshim.api.body import checked
from chatshim.api.chat import ChatCodec
from chatshim.api.completions import CompletionsCodec
from chatshim.errors import BadRequest
from chatshim.json_values import walk_json
from chatshim.request import Request
from chatshim.routing.model import Model
from chatshim.server.exchange import Exchange, Handler
from chatshim.server.handlers.generate import answer
from chatshim.server.handlers.native import answer_natively
from chatshim.server.relay.forward import read_relayed, relay_to
from chatshim.server.relay.paths import FOREIGN_GENERATION_PATHS

_BOS_SETTINGS = ("bos", "bos_token", "eos_token")
_LIMIT_SETTINGS = ("overrides", "max_output_tokens")
_INFILL_SETTINGS = (*_BOS_SETTINGS, *_LIMIT_SETTINGS, "fim_format")
_CHAT_SETTINGS = (
    *(*_BOS_SETTINGS, *_LIMIT_SETTINGS, "defaults", "system_prompt"),
    *("template", "template_vars", "tool_format", "reasoning_format"),
)


class _ExtraFile(Struct):
    text: str
    filename: str = ""


class _InfillBody(Struct):
    input_prefix: str
    input_suffix: str
    input_extra: list[_ExtraFile] | None = None
    prompt: str | None = None
    """Text that follows the prefix."""


async def _foreign(exchange: Exchange) -> web.StreamResponse:
    """Handles a route whose API chatshim does not speak."""
    body, model = await read_relayed(exchange)
    await _check_relayable(exchange, body.fields, model)
    return await relay_to(exchange, body, model)


async def _invocations(exchange: Exchange) -> web.StreamResponse:
    """Handles SageMaker's route, which takes the body of any of a server's other routes."""
    body, model = await read_relayed(exchange)
    if "inputs" in body.fields:  # TGI's own form.
        await _check_relayable(exchange, body.fields, model)
    elif body.fields.keys() & {"messages", "prompt"}:
        decode = ChatCodec if "messages" in body.fields else CompletionsCodec
        exchange.begin_recording(body.data)
        return await answer(decode, exchange, body.fields, model)
    return await relay_to(exchange, body, model)


async def _infill(exchange: Exchange) -> web.StreamResponse:
    """Leaves the prompt to llama.cpp, which fits it to its batch, unless a prompt rule has work to do."""
    body, model = await read_relayed(exchange)
    fields = body.fields
    # The server takes special tokens as text everywhere but in `prompt`.
    at_risk = fields if model.config.control_tokens == "reject" else fields.get("prompt")
    if not (_changed(model, _INFILL_SETTINGS) or await _has_barred_token(exchange, at_risk, model)):
        return await relay_to(exchange, body, model)

    exchange.begin_recording(body.data)
    given = checked(fields, _InfillBody)
    files = [f"{file.filename}\n{file.text}\n\n".lstrip("\n") for file in given.input_extra or ()]
    completion = {name: value for name, value in fields.items() if name not in _InfillBody.__struct_fields__}
    completion["prompt"] = "".join([*files, given.input_prefix, given.prompt or ""])
    return await answer_natively(exchange, "/completion", completion, model, suffix=given.input_suffix)


async def _check_relayable(exchange: Exchange, fields: dict[str, Any], model: Model) -> None:
    """Raises a 400 that names the settings which the request would escape, if there are any."""
    escaped = _changed(model, _CHAT_SETTINGS)
    if model.config.chats_as == "completion":
        escaped.append("chats_as")
    if await _has_barred_token(exchange, fields, model):
        escaped.append("control_tokens")
    if escaped:
        message = (
            f"{exchange.path} is only relayed, so it cannot honour these settings of the model: "
            f"{', '.join(escaped)}. Use /v1/chat/completions or /v1/completions."
        )
        raise BadRequest(message, code="unsupported_route")


def _changed(model: Model, settings: tuple[str, ...]) -> list[str]:
    """Returns those of the settings that do not have their default value."""
    return [*model.config.model_dump(include=set(settings), exclude_defaults=True)]


async def _has_barred_token(exchange: Exchange, value: object, model: Model) -> bool:
    """Whether any text in a JSON value holds a special token that the model must not get as one."""
    if not value or model.config.control_tokens == "parse":
        return False
    markers = (await model.pick(Request())).profile.special_tokens

    def search() -> bool:
        items = walk_json(value)
        keys = [key for item in items if isinstance(item, dict) for key in item]
        return markers.occur_in("".join(item for item in items + keys if isinstance(item, str)))

    return await exchange.work(search)


HANDLERS: dict[str, Handler] = {
    "/infill": _infill,
    "/invocations": _invocations,
    **dict.fromkeys(FOREIGN_GENERATION_PATHS, _foreign),
}
"""The handlers that take the relay's place, by path."""
