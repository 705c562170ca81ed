"""A Responses request's own fields."""

from typing import Any

from msgspec import Struct

from chatshim.api.fields import Alternatives, SharedFields, read_fields
from chatshim.api.responses.history import StoredHistory
from chatshim.api.responses.items import Item, Transcript
from chatshim.api.responses.tools import Toolbox
from chatshim.errors import BadRequest
from chatshim.request import Change, Message, Request

_REFUSED = {
    "background": "Keep the connection open, with 'stream' if the reply is long.",
    "conversation": "Use 'previous_response_id', or send the earlier turns in 'input'.",
    "prompt": "chatshim keeps no prompts: send the text in 'instructions' or 'input'.",
    "moderation": "chatshim has no moderation model.",
    "messages": "This route takes the turns in 'input'.",
}
_IDLE = ("context_management", "max_tool_calls", "prompt_cache_options")
_SCORES, _PACKED_THOUGHTS = "message.output_text.logprobs", "reasoning.encrypted_content"


class _Text(Struct):
    format: dict[str, Any] | None = None
    verbosity: str | None = None


class _Reasoning(Struct):
    effort: str | None = None
    summary: str | None = None


class _Fields(SharedFields):
    input: str | list[Item] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[dict[str, Any]] = []
    tool_choice: str | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    include: list[str] = []
    top_logprobs: Alternatives = 0
    metadata: dict[str, str] = {}
    store: bool = True
    truncation: str = "disabled"
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None


class ResponsesRequest(Struct):
    request: Request
    toolbox: Toolbox
    settings: dict[str, Any]
    """What a response repeats of its request."""
    to_store: list[Item] | None
    """The input as it came, unless nothing is to be kept."""
    packs_thoughts: bool


def read_request(body: dict[str, Any], defaults: dict[str, Any], past: StoredHistory) -> ResponsesRequest:
    for name, way_out in _REFUSED.items():
        if body.get(name):
            raise BadRequest(f"'{name}' is not supported. {way_out}", name, "unsupported_parameter")
    if isinstance(text := body.get("text"), dict):
        body = {**body, "text.format": text.get("format")}
    fields, request = read_fields(body, _Fields, defaults)
    if request.n != 1:
        raise BadRequest("A response has one choice, so 'n' must be 1.", "n", "unsupported_value")
    _read_options(fields, request)

    toolbox = Toolbox(request)
    offered = toolbox.offer(fields.tools, "tools")
    items = [{"role": "user", "content": fields.input}] if isinstance(fields.input, str) else fields.input
    if not items and not past.earlier:
        raise BadRequest("'input' must be a text, or hold at least one item.", "input", "empty_array")
    transcript = Transcript(toolbox, request.changes)
    if fields.instructions:
        transcript.add(Message("system", fields.instructions))
    transcript.read(past.earlier, "previous_response_id")
    transcript.read(past.items or items or [], "input")
    request.messages = transcript.messages()
    if not request.messages:
        raise BadRequest("'input' holds nothing for the model to read.", "input", "empty_array")
    toolbox.choose(fields.tool_choice)

    return ResponsesRequest(
        request,
        toolbox,
        _settings(fields, request, offered),
        (items or []) if fields.store else None,
        _PACKED_THOUGHTS in fields.include or not fields.store,
    )


def _read_options(fields: _Fields, request: Request) -> None:
    request.parallel_tool_calls = fields.parallel_tool_calls
    request.continue_final_message = fields.continue_final_message
    request.add_generation_prompt = fields.add_generation_prompt
    if fields.reasoning and fields.reasoning.effort:
        request.reasoning_effort = fields.reasoning.effort
    if fields.top_logprobs or _SCORES in fields.include:
        request.logprobs = fields.top_logprobs

    for name in _REFUSED:
        request.extra.pop(name, None)
    idle = [name for name in _IDLE if request.extra.pop(name, None) is not None]
    if fields.text and fields.text.verbosity:
        idle.append("text.verbosity")
    if fields.truncation != "disabled":
        idle.append("truncation")
    if any(name not in (_SCORES, _PACKED_THOUGHTS) for name in fields.include):
        idle.append("include")
    request.changes += [Change.no_effect(name, "chatshim does not implement it") for name in idle]


def _settings(fields: _Fields, request: Request, tools: list[dict[str, Any]]) -> dict[str, Any]:
    form = (fields.text and fields.text.format) or {"type": "text"}
    if form.get("type") == "json_schema":
        form = {"name": "response", **form}
    return {
        "model": request.model,
        "instructions": fields.instructions,
        "previous_response_id": fields.previous_response_id,
        "tools": tools,
        "tool_choice": fields.tool_choice,
        "parallel_tool_calls": fields.parallel_tool_calls,
        "text": {"format": form},
        "reasoning": {
            "effort": request.reasoning_effort,
            "summary": fields.reasoning and fields.reasoning.summary,
        },
        "max_output_tokens": request.max_tokens,
        "temperature": request.sampling.get("temperature"),
        "top_p": request.sampling.get("top_p"),
        "top_logprobs": fields.top_logprobs,
        "metadata": fields.metadata,
        "store": fields.store,
        "background": False,
        "truncation": "disabled",
        **{key: request.extra[key] for key in ("user", "prompt_cache_key") if key in request.extra},
    }
