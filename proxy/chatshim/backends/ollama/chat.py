"""Writes a chat in the form of `/api/chat`. Ollama's OpenAI route would cut a long one in silence."""

import msgspec

from chatshim.backends.http.client import Json
from chatshim.errors import BadRequest
from chatshim.plan import Plan, ServerChat
from chatshim.request import Message, ToolCall


def chat_fields(plan: Plan, chat: ServerChat) -> Json:
    if not (chat.continue_final or chat.add_generation_prompt):
        message = "Ollama's chat route always opens a new turn."
        raise BadRequest(message, "add_generation_prompt", "unsupported_parameter")
    names = {call.id: call.name for turn in chat.messages for call in turn.tool_calls}
    body: Json = {"messages": [_message(turn, names) for turn in chat.messages]}
    if chat.tools:
        body["tools"] = [{"type": "function", "function": tool.function} for tool in chat.tools]
    effort = plan.request.reasoning_effort
    if chat.variables.get("enable_thinking") is False or effort == "none":
        body["think"] = False
    elif effort in ("low", "medium", "high"):
        body["think"] = effort
    return body


def _message(turn: Message, tool_names: dict[str, str]) -> Json:
    fields = {
        "thinking": turn.reasoning,
        "images": [_image(part) for part in turn.parts if part.get("type") != "text"],
        "tool_calls": [_call(call) for call in turn.tool_calls],
        "tool_call_id": turn.tool_call_id,
        "tool_name": tool_names.get(turn.tool_call_id or ""),
    }
    role = "system" if turn.role == "developer" else turn.role
    return {"role": role, "content": turn.content, **{key: value for key, value in fields.items() if value}}


def _image(part: Json) -> str:
    image = part.get("image_url")
    url = image.get("url") if isinstance(image, dict) else image
    if not (isinstance(url, str) and url.startswith("data:") and ";base64," in url):
        message = "Beside text, Ollama takes only images, as base64 `data:` URLs."
        raise BadRequest(message, "messages", "unsupported_value")
    return url.partition(";base64,")[2]


def _call(call: ToolCall) -> Json:
    try:
        arguments = msgspec.json.decode(call.arguments or "{}", type=dict)
    except (ValueError, RecursionError):
        arguments = {"arguments": call.arguments}
    return {"id": call.id, "function": {"name": call.name, "arguments": arguments}}
