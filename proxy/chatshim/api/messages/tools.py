"""Rewrites Anthropic's tools and `tool_choice` in the chat API's form."""

from typing import Any, Literal

from msgspec import Struct

from chatshim.api.body import Json, NonEmpty, checked
from chatshim.api.tools import INTEGER_SCHEMA, TEXT_SCHEMA, object_schema
from chatshim.json_values import spaced_json

_FILE_ARGUMENTS: dict[str, Json] = {
    "path": TEXT_SCHEMA,
    "view_range": {"type": "array", "items": INTEGER_SCHEMA},
    "file_text": TEXT_SCHEMA,
    "old_str": TEXT_SCHEMA,
    "new_str": TEXT_SCHEMA,
    "insert_line": INTEGER_SCHEMA,
    "insert_text": TEXT_SCHEMA,
}
_FILE_COMMANDS = ["view", "create", "str_replace", "insert"]
_FILE_USAGE = (
    "view shows a file or a folder, create writes file_text, str_replace puts new_str in place of old_str, "
    "and insert adds insert_text after insert_line."
)
_BUILT_IN_TOOLS: dict[str, Json] = {
    "bash": {
        "description": "Runs a command in a bash session that keeps its state, or restarts the session.",
        "input_schema": object_schema(command=TEXT_SCHEMA, restart={"type": "boolean"}),
    },
    "text_editor": {
        "description": f"Reads and edits files: {_FILE_USAGE}",
        "input_schema": object_schema(
            "command", "path", command=TEXT_SCHEMA | {"enum": _FILE_COMMANDS}, **_FILE_ARGUMENTS
        ),
    },
    "memory": {
        "description": f"Keeps notes between conversations, in files under /memories: {_FILE_USAGE}",
        "input_schema": object_schema(
            "command",
            command=TEXT_SCHEMA | {"enum": [*_FILE_COMMANDS, "delete", "rename"]},
            **_FILE_ARGUMENTS,
            old_path=TEXT_SCHEMA,
            new_path=TEXT_SCHEMA,
        ),
    },
}
"""The tools that the API defines and the client runs, by their type without its date."""


class _ToolDeclaration(Struct):
    name: NonEmpty
    description: str | None = None
    input_schema: Json | None = None
    input_examples: list[Json] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


class _ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


def chat_tool(tool: Json, param: str) -> Json:
    """Returns a tool that the client runs as a function, and a hosted tool as it is."""
    kind = str(tool.get("type") or "custom")
    built_in = _BUILT_IN_TOOLS.get(kind.rpartition("_")[0], {})
    if kind != "custom" and not built_in:
        return tool
    given = checked(built_in | tool, _ToolDeclaration, param)
    description = given.description
    if given.input_examples:
        examples = "\n".join(map(spaced_json, given.input_examples))
        description = f"{description or ''}\n\nExamples of input:\n{examples}".lstrip()
    function = {
        "name": given.name,
        "description": description,
        "parameters": given.input_schema,
        "strict": given.strict,
        "defer_loading": given.defer_loading,
    }
    return {"type": "function", "function": function}


def chat_tool_choice(value: Any) -> Json:
    """Returns the chat API's fields that mean the same as a `tool_choice`."""
    choice = checked(value, _ToolChoice, "tool_choice")
    fields: Json = {"tool_choice": {"name": choice.name} if choice.type == "tool" else choice.type}
    if choice.disable_parallel_tool_use is not None:
        fields["parallel_tool_calls"] = not choice.disable_parallel_tool_use
    return fields
