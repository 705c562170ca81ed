"""Reads a Messages request."""

from typing import Any

from msgspec import Struct

from chatshim.api.body import Json, checked, is_set
from chatshim.api.fields import SharedFields, read_fields
from chatshim.api.messages.tools import chat_tool, chat_tool_choice
from chatshim.api.messages.turns import Content, read_system, read_turns
from chatshim.api.tools import choose_tools, read_tools
from chatshim.errors import BadRequest
from chatshim.request import Change, Message, Request

_IGNORED = (
    *("anthropic_beta", "anthropic_version", "betas", "billing_policy", "cache_control"),
    *("container", "context_management", "diagnostics", "fallback_credit_token", "fallbacks"),
    *("inference_geo", "mcp_servers", "metadata", "resumption", "server_timeout_minutes", "service_tier"),
    "speed",
)
_NO_THREADS = {"details": {"error_code": "thread_unsupported_request", "unsupported": ["thread"]}}
"""On an error with these details, the SDK's tool runner goes on with whole conversations."""
_OWN_FIELDS = frozenset({"system", "stop_sequences", "output_config", "output_format"})
_OWN_BLOCKS = ("tool_use", "tool_result", "redacted_thinking")
_NO_TURNS = Change("insert-turn", "'messages' is empty, so an empty user turn was added.")


class _MessagesFields(SharedFields):
    """The fields of a body that `_with_chat_names` has rewritten."""

    messages: list[Json] | None = None
    system: Content = None
    tools: list[Json] = []
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None


class MessagesRequest(Struct):
    """A decoded request, with what its reply will need."""

    request: Request
    omits_thinking: bool
    """The reply's reasoning is to be only in the signatures of its blocks."""
    only_fills_cache: bool
    """The client wants the prompt read, and no content."""


def is_messages_body(body: Json) -> bool:
    """Whether a body with `messages` holds something that only this API has, and no chat's tools."""
    turns, tools = _objects(body["messages"]), _objects(body.get("tools"))
    # Gateways put this API's thinking blocks into chats.
    if any("tool_calls" in turn for turn in turns) or any("function" in tool for tool in tools):
        return False
    blocks = (block for turn in turns for block in _objects(turn.get("content")))
    return (
        not _OWN_FIELDS.isdisjoint(body)
        or any("input_schema" in tool for tool in tools)
        or any(one.get("type") in _OWN_BLOCKS or "source" in one or "signature" in one for one in blocks)
    )


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def read_request(body: Json, defaults: Json) -> MessagesRequest:
    if body.get("thread"):
        message = "'thread' is not supported: send the whole conversation in 'messages'."
        raise BadRequest(message, "thread", "unsupported_parameter", _NO_THREADS)
    if body.get("compaction"):
        message = "'compaction' is not supported: ask the model for a summary in a user turn."
        raise BadRequest(message, "compaction", "unsupported_parameter")
    changes: list[Change] = []
    renamed = _with_chat_names(body, changes)
    only_fills_cache = type(body.get("max_tokens")) is int and body["max_tokens"] == 0
    if only_fills_cache:
        renamed["max_tokens"] = 1  # Not every server reads a prompt without generating a token.
    fields, request = read_fields(renamed, _MessagesFields, defaults)
    if fields.messages is None:
        raise BadRequest("'messages' is required.", "messages", "invalid_value")
    if request.n != 1:
        raise BadRequest("A message has one choice, so 'n' must be 1.", "n", "unsupported_value")

    request.messages = read_system(fields.system, changes) + read_turns(fields.messages, changes)
    if not fields.messages:  # llama.cpp answers such a request.
        request.messages.append(Message("user"))
        changes.append(_NO_TURNS)
    request.continue_final_message = fields.continue_final_message
    request.add_generation_prompt = fields.add_generation_prompt
    request.tools = read_tools(fields.tools, changes)
    request.parallel_tool_calls = fields.parallel_tool_calls
    choose_tools(request, fields.tool_choice)
    request.names_stop = True
    request.reports_prompt_first = request.stream
    request.changes += changes

    thinking = body.get("thinking")
    omits_thinking = isinstance(thinking, dict) and thinking.get("display") == "omitted"
    return MessagesRequest(request, omits_thinking, only_fills_cache)


def _with_chat_names(body: Json, changes: list[Change]) -> Json:
    """Returns the body with its settings as the chat API has them, which is how a model's config does."""
    given = {name: value for name, value in body.items() if is_set(value) or name == "messages"}
    if "stop_sequences" in given:
        given["stop"] = checked(given.pop("stop_sequences"), list[str], "stop_sequences")
    if "tools" in given:
        tools = checked(given["tools"], list[Json], "tools")
        given["tools"] = [chat_tool(tool, f"tools[{index}]") for index, tool in enumerate(tools)]
    if "tool_choice" in given:
        given |= chat_tool_choice(given["tool_choice"])

    output = checked(given.pop("output_config", {}), Json, "output_config")
    if effort := output.get("effort"):
        given["reasoning_effort"] = checked(effort, str, "output_config.effort")
    beta_format = given.pop("output_format", None)
    given["output_config.format"] = output.get("format") or beta_format

    ignored = [name for name in _IGNORED if given.pop(name, None) is not None]
    if output.get("task_budget"):
        ignored.append("output_config.task_budget")
    changes += [Change.no_effect(name, "chatshim does not implement it") for name in ignored]
    return given
