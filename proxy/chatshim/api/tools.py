"""Reads OpenAI's tools and `tool_choice`, legacy functions included."""

from typing import Any

from msgspec import Struct

from chatshim.api.body import Json, NonEmpty, checked
from chatshim.api.custom_tools import read_custom_tool
from chatshim.errors import BadRequest
from chatshim.request import Change, Request, Tool

NAMED_TYPES = ("function", "custom")
"""The types of tool that a client defines and names."""
TEXT_SCHEMA, INTEGER_SCHEMA = {"type": "string"}, {"type": "integer"}

_ALL_OFFERED = Change.no_effect("defer_loading", "every tool is offered from the start")
_MODES = ("none", "auto", "required", "any")


class _FunctionDeclaration(Struct):
    name: NonEmpty
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


def object_schema(*required: str, **properties: Json) -> Json:
    """Returns the parameters of a tool that an API defines."""
    return {"type": "object", "properties": properties, "required": list(required)}


def read_function(function: Any, param: str) -> Tool:
    if isinstance(function, dict) and "arguments" in function and "parameters" not in function:
        # TGI calls the parameters `arguments`.
        function = {"parameters" if key == "arguments" else key: value for key, value in function.items()}
    checked(function, _FunctionDeclaration, param)
    return Tool({key: value for key, value in function.items() if value is not None})


def tool_type(item: Json) -> str:
    return str(item.get("type") or "function")


def ignored_tool(item: Json, param: str) -> Change:
    """Records a tool that the client expects the server to run."""
    label = item.get("name") or item.get("server_label")
    name = f"{tool_type(item):.40}:{label!s:.64}" if label else f"{tool_type(item):.40}"
    return Change("ignored-tool", f"{param} ({name}) is a hosted tool, so it is not offered.", ignored=name)


def read_tools(items: list[Json], changes: list[Change]) -> list[Tool]:
    tools = []
    for index, item in enumerate(items):
        match tool_type(item):
            case "function":
                tools.append(read_function(item.get("function"), f"tools[{index}].function"))
            case "custom":
                tools.append(read_custom_tool(item.get("custom", item), f"tools[{index}].custom"))
            case _:
                changes.append(ignored_tool(item, f"tools[{index}]"))
    # A template that knows this key would hide the tool.
    deferred = [tool for tool in tools if tool.function.pop("defer_loading", False)]
    if deferred:
        changes.append(_ALL_OFFERED)
    return tools


def choose_tools(request: Request, choice: str | Json, param: str = "tool_choice") -> None:
    """Applies a `tool_choice`, in the chat or the Responses form, to a request that has its tools."""
    if choice not in _MODES and any(tool.name == choice for tool in request.tools):
        choice = {"name": choice}  # TGI takes a tool's bare name.
    if isinstance(choice, dict):
        if choice.get("type") == "allowed_tools":
            allowed = checked(choice.get("allowed_tools", choice), dict, param)
            entries = checked(allowed.get("tools"), list[Json], f"{param}.tools")
            names = {_chosen_name(entry, param) for entry in entries if tool_type(entry) in NAMED_TYPES}
            request.tools = [tool for tool in request.tools if tool.name in names]
            choice = checked(allowed.get("mode", "auto"), str, f"{param}.mode")
        else:
            request.forced_tool = _chosen_name(choice, param)
            if all(tool.name != request.forced_tool for tool in request.tools):
                raise BadRequest(f"'{param}' names a function that is not among the tools.", param)
            choice = "required"
    if choice in ("required", "any"):
        if not request.tools:
            raise BadRequest(f"'{param}' requires a call, but no function is offered.", param)
        request.tool_choice = "required"
    elif choice == "none":
        request.tool_choice = "none"
    elif choice != "auto":
        raise BadRequest(f"'{param}' must be none, auto, required or a function.", param, "invalid_value")


def _chosen_name(choice: Json, param: str) -> str:
    if (kind := tool_type(choice)) not in NAMED_TYPES:
        raise BadRequest(f"'{param}' asks for a tool that only OpenAI hosts.", param, "unsupported_value")
    return checked(choice.get(kind, choice), _FunctionDeclaration, param).name
