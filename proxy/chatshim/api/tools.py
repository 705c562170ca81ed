"""OpenAI's tools and `tool_choice`, legacy functions included."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from chatshim.api.body import checked
from chatshim.errors import BadRequest
from chatshim.request import Change, Request, Tool


class _Declaration(Struct):
    name: Annotated[str, Meta(min_length=1)]
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


def read_function(function: Any, param: str) -> Tool:
    checked(function, _Declaration, param)
    return Tool({key: value for key, value in function.items() if value is not None})


def _is_function(item: dict[str, Any]) -> bool:
    return item.get("type") in ("function", None)


def read_tools(items: list[dict[str, Any]], changes: list[Change]) -> list[Tool]:
    tools = []
    for index, item in enumerate(items):
        if _is_function(item):
            tools.append(read_function(item.get("function"), f"tools[{index}].function"))
        else:
            changes.append(Change("ignored-tool", f"tools[{index}] is not a function, so it is not offered."))
    return tools


def choose_tools(request: Request, choice: str | dict[str, Any], param: str = "tool_choice") -> None:
    """Apply a `tool_choice`, in the chat or the Responses form, to a request that has its tools."""
    if isinstance(choice, dict):
        if choice.get("type") == "allowed_tools":
            allowed = checked(choice.get("allowed_tools", choice), dict, param)
            entries = checked(allowed.get("tools"), list[dict[str, Any]], f"{param}.tools")
            names = {_chosen_name(entry, param) for entry in entries if _is_function(entry)}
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


def _chosen_name(choice: dict[str, Any], param: str) -> str:
    if not _is_function(choice):
        raise BadRequest(f"'{param}' asks for a tool that only OpenAI hosts.", param, "unsupported_value")
    return checked(choice.get("function", choice), _Declaration, param).name
