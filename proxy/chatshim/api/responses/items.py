"""Input items, as the turns of a chat."""

from typing import Any, Literal, get_args

from msgspec import Struct

from chatshim.api.body import checked, mend_json_text
from chatshim.api.chat_messages import read_parts, split_reasoning
from chatshim.api.codec import to_json
from chatshim.api.custom_tools import custom_arguments
from chatshim.api.responses import encrypted_reasoning
from chatshim.api.responses.built_in_tools import BUILT_IN_CALLS, BUILT_IN_RESULTS
from chatshim.api.responses.tools import Name, Toolbox, flat_name
from chatshim.errors import BadRequest
from chatshim.request import Change, Message, ToolCall

Item = dict[str, Any]
_Content = str | list[dict[str, Any] | str]
_Role = Literal["user", "assistant", "system", "developer"]

_ROLES: tuple[_Role, ...] = get_args(_Role)
_TELLTALES = {
    "role": "message",
    "arguments": "function_call",
    "input": "custom_tool_call",
    "output": "function_call_output",
    "summary": "reasoning",
    "encrypted_content": "reasoning",
    "content": "message",
    "id": "item_reference",
}
"""The keys that show what an item with no `type` is, the surest first."""
_HOSTED_WORK = frozenset(
    {"web_search_call", "file_search_call", "code_interpreter_call", "mcp_call", "mcp_list_tools"}
)
"""What another service did for a turn. The turn's own message holds the outcome."""


class _Message(Struct):
    role: _Role
    content: _Content | None
    name: str | None = None


class _Call(Struct):
    call_id: str
    name: Name
    namespace: str | None = None
    arguments: str | None = None
    input: str | None = None


class _Result(Struct):
    call_id: str
    output: _Content | None


class _Thought(Struct):
    text: str


class _Reasoning(Struct):
    content: list[_Thought] | None = None
    summary: list[_Thought] | None = None
    encrypted_content: str | None = None


def kind_of(item: Item) -> object:
    if kind := item.get("type"):
        return kind
    for key, kind in _TELLTALES.items():
        if key in item:
            return kind
    return "message"


class Transcript:
    """Neighbouring items of the assistant's are one turn, as they were when the model wrote them."""

    def __init__(self, toolbox: Toolbox, changes: list[Change]) -> None:
        self._toolbox = toolbox
        self._changes = changes
        self._messages: list[Message] = []
        self._said: list[Message] = []
        """The pieces of the assistant's open turn."""

    def read(self, items: list[Item], param: str) -> None:
        for index, item in enumerate(items):
            if message := _plain_message(item) or self._read(item, f"{param}[{index}]"):
                self.add(message)

    def add(self, message: Message) -> None:
        if message.role == "assistant":
            self._said.append(message)
        else:
            if self._said:
                self._close_turn()
            self._messages.append(message)

    def messages(self) -> list[Message]:
        if self._said:
            self._close_turn()
        return self._messages

    def _close_turn(self) -> None:
        said, self._said = self._said, []
        self._messages.append(said[0] if len(said) == 1 else _joined(said))

    def _read(self, item: Item, param: str) -> Message | None:
        match kind := kind_of(item):
            case "message":
                given = checked(item, _Message, param)
                reasoning, content = None, given.content
                if isinstance(content, list):
                    reasoning, content = split_reasoning(content, given.role)
                text, parts = _read_content(content, f"{param}.content")
                return Message(given.role, text, given.name, reasoning, parts=parts)
            case "function_call" | "custom_tool_call":
                call = checked(item, _Call, param)
                arguments = call.arguments if kind == "function_call" else custom_arguments(call.input or "")
                made = ToolCall(
                    call.call_id, flat_name(call.name, call.namespace), mend_json_text(arguments or "")
                )
                return Message("assistant", tool_calls=(made,))
            case "function_call_output" | "custom_tool_call_output":
                result = checked(item, _Result, param)
                text, parts = _read_content(result.output, f"{param}.output")
                return Message("tool", text, tool_call_id=result.call_id, parts=parts)
            case "reasoning":
                thought = checked(item, _Reasoning, param)
                text = "\n\n".join(part.text for part in thought.content or thought.summary or ())
                if text := text or encrypted_reasoning.unpack(thought.encrypted_content or ""):
                    return Message("assistant", reasoning=text)
                self._changes.append(Change("ignored-item", f"{param} is reasoning with no text to read."))
            case "additional_tools":
                self._offer(item, param)
            case "tool_search_output":
                names = ", ".join(str(tool.get("name", tool["type"])) for tool in self._offer(item, param))
                if item.get("call_id") and item.get("execution") != "server":
                    return Message(
                        "tool", f"Tools found: {names or 'none'}", tool_call_id=_call_id(item, param)
                    )
            case "tool_search_call" if item.get("execution") == "server" or not item.get("call_id"):
                self._changes.append(Change("ignored-item", f"{param} is a hosted tool's {kind}."))
            case str() if tool := BUILT_IN_CALLS.get(kind):
                made = ToolCall(
                    _call_id(item, param), tool.name, to_json(tool.arguments(item, param)).decode()
                )
                return Message("assistant", tool_calls=(made,))
            case str() if tool := BUILT_IN_RESULTS.get(kind):
                text, parts = _read_content(tool.output(item, param), f"{param}.output")
                return Message("tool", text, tool_call_id=_call_id(item, param), parts=parts)
            case str() if kind in _HOSTED_WORK:
                self._changes.append(Change("ignored-item", f"{param} is a hosted tool's {kind}."))
            case _:
                message = f"'{param}' has the type {kind!s:.40}, which is not supported."
                raise BadRequest(message, f"{param}.type", "unsupported_value")
        return None

    def _offer(self, item: Item, param: str) -> list[Item]:
        return self._toolbox.offer(checked(item.get("tools"), list[Item], f"{param}.tools"), f"{param}.tools")


def _call_id(item: Item, param: str) -> str:
    """Some clients give a `local_shell_call_output` its call's id as its own `id`."""
    return checked(item.get("call_id") or item.get("id"), str, f"{param}.call_id")


def _plain_message(item: Item) -> Message | None:
    """Nearly every item of a long chat is one text, which needs no closer look."""
    role, content = item.get("role"), item.get("content")
    if role not in _ROLES or item.get("type", "message") != "message" or "name" in item:
        return None
    if type(content) is list and len(content) == 1 and type(part := content[0]) is dict:
        content = part.get("text") if part.get("type") in ("input_text", "output_text") else None
    return Message(role, content) if type(content) is str else None


def _joined(said: list[Message]) -> Message:
    turn = Message(
        "assistant",
        "\n\n".join(piece.content for piece in said if piece.content),
        next((piece.name for piece in said if piece.name), None),
        "\n\n".join(piece.reasoning for piece in said if piece.reasoning) or None,
        tuple(call for piece in said for call in piece.tool_calls),
    )
    if any(piece.parts for piece in said):
        spoken = [piece for piece in said if piece.content or piece.parts]
        turn.parts = tuple(
            part for piece in spoken for part in piece.parts or [{"type": "text", "text": piece.content}]
        )
    return turn


def _read_content(content: _Content | None, param: str) -> tuple[str, tuple[dict[str, Any], ...]]:
    if not isinstance(content, list):
        return content or "", ()
    return read_parts([_chat_part(part, f"{param}[{index}]") for index, part in enumerate(content)], param)


def _chat_part(part: dict[str, Any] | str, param: str) -> dict[str, Any] | str:
    if isinstance(part, str) or part.get("type") not in ("input_image", "input_file"):
        return part
    for key in ("file_id", "file_url"):
        if part.get(key):
            message = f"'{param}.{key}' is not supported: chatshim keeps no files. Send the data itself."
            raise BadRequest(message, f"{param}.{key}", "unsupported_parameter")
    if part["type"] == "input_file":
        data = checked(part.get("file_data"), str, f"{param}.file_data")
        return {"type": "file", "file": {"file_data": data, "filename": part.get("filename")}}
    image = {"url": checked(part.get("image_url"), str, f"{param}.image_url")}
    if part.get("detail") in ("low", "high"):
        image["detail"] = part["detail"]
    return {"type": "image_url", "image_url": image}
