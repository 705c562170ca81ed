"""Reads a Responses request."""

from msgspec import Struct

from chatshim.api.body import Json
from chatshim.api.chat_messages import join_assistant_turns
from chatshim.api.fields import SharedFields, TopLogprobs, read_fields
from chatshim.api.responses.history import StoredHistory
from chatshim.api.responses.items import read_items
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
_IGNORED = ("context_management", "max_tool_calls", "prompt_cache_options")
_LOGPROBS, _ENCRYPTED_REASONING = "message.output_text.logprobs", "reasoning.encrypted_content"


class _TextOptions(Struct):
    format: Json | None = None
    verbosity: str | None = None


class _ReasoningOptions(Struct):
    effort: str | None = None
    summary: str | None = None


class _ResponsesFields(SharedFields):
    input: str | list[Json] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[Json] = []
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    text: _TextOptions | None = None
    reasoning: _ReasoningOptions | None = None
    include: list[str] = []
    top_logprobs: TopLogprobs = 0
    metadata: dict[str, str] = {}
    store: bool = True
    truncation: str = "disabled"
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None


class ResponsesRequest(Struct):
    """A decoded request, with what its response will need."""

    request: Request
    toolbox: Toolbox
    settings: Json
    """The fields of the request that a response repeats."""
    to_store: list[Json] | None
    """The input as it came, or None if the response is not to be stored."""
    encrypts_reasoning: bool


def read_request(body: Json, defaults: Json, past: StoredHistory) -> ResponsesRequest:
    for name, hint in _REFUSED.items():
        if body.get(name):
            raise BadRequest(f"'{name}' is not supported. {hint}", name, "unsupported_parameter")
    if isinstance(text := body.get("text"), dict):
        body = {**body, "text.format": text.get("format")}
    fields, request = read_fields(body, _ResponsesFields, defaults)
    if request.n != 1:
        raise BadRequest("A response has one choice, so 'n' must be 1.", "n", "unsupported_value")
    _read_options(fields, request)

    toolbox = Toolbox(request)
    offered = toolbox.offer(fields.tools, "tools")
    items = [{"role": "user", "content": fields.input}] if isinstance(fields.input, str) else fields.input
    if not items and not past.earlier:
        raise BadRequest("'input' must be a text, or hold at least one item.", "input", "empty_array")
    messages = [Message("system", fields.instructions)] if fields.instructions else []
    messages += read_items(past.earlier, "previous_response_id", toolbox, request.changes)
    messages += read_items(past.items or items or [], "input", toolbox, request.changes)
    request.messages = join_assistant_turns(messages)
    if not request.messages:
        raise BadRequest("'input' holds nothing for the model to read.", "input", "empty_array")
    toolbox.choose(fields.tool_choice)

    return ResponsesRequest(
        request,
        toolbox,
        _settings(fields, request, offered),
        (items or []) if fields.store else None,
        _ENCRYPTED_REASONING in fields.include or not fields.store,
    )


def _read_options(fields: _ResponsesFields, request: Request) -> None:
    request.parallel_tool_calls = fields.parallel_tool_calls
    request.may_store = fields.store
    request.continue_final_message = fields.continue_final_message
    request.add_generation_prompt = fields.add_generation_prompt
    if fields.reasoning and fields.reasoning.effort:
        request.reasoning_effort = fields.reasoning.effort
    if fields.top_logprobs or _LOGPROBS in fields.include:
        request.logprobs = fields.top_logprobs

    for name in _REFUSED:
        request.extra.pop(name, None)
    ignored = [name for name in _IGNORED if request.extra.pop(name, None) is not None]
    if fields.text and fields.text.verbosity:
        ignored.append("text.verbosity")
    if fields.truncation != "disabled":
        ignored.append("truncation")
    if any(name not in (_LOGPROBS, _ENCRYPTED_REASONING) for name in fields.include):
        ignored.append("include")
    request.changes += [Change.no_effect(name, "chatshim does not implement it") for name in ignored]


def _settings(fields: _ResponsesFields, request: Request, tools: list[Json]) -> Json:
    text_format = (fields.text and fields.text.format) or {"type": "text"}
    if text_format.get("type") == "json_schema":
        text_format = {"name": "response", **text_format}
    return {
        "model": request.model,
        "instructions": fields.instructions,
        "previous_response_id": fields.previous_response_id,
        "tools": tools,
        "tool_choice": fields.tool_choice,
        "parallel_tool_calls": fields.parallel_tool_calls,
        "text": {"format": text_format},
        "reasoning": {
            "effort": request.reasoning_effort,
            "summary": fields.reasoning and fields.reasoning.summary,
        },
        "temperature": request.sampling.get("temperature"),
        "top_p": request.sampling.get("top_p"),
        "top_logprobs": fields.top_logprobs,
        "metadata": fields.metadata,
        "store": fields.store,
        "background": False,
        "truncation": "disabled",
        **{key: request.extra[key] for key in ("user", "prompt_cache_key") if key in request.extra},
    }
