"""Tools of every kind, as the plain functions that a model is shown, and the way back."""

from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from chatshim.api.body import checked
from chatshim.api.codec import to_json
from chatshim.api.tools import choose_tools, read_function
from chatshim.errors import BadRequest
from chatshim.request import Change, Request, Tool

Name = Annotated[str, Meta(min_length=1, max_length=512)]

_CALLABLE = ("function", "custom")
_FUNCTION_KEYS = ("name", "description", "parameters", "strict")
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Callee(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    is_custom: bool = False


class _Format(Struct):
    syntax: str = ""
    definition: str = ""


class _Named(Struct):
    name: Name
    namespace: Name | None = None
    description: str | None = None
    format: _Format | None = None


def _kind(tool: dict[str, Any]) -> object:
    return tool.get("type") or "function"


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def custom_arguments(text: str) -> str:
    return to_json({"input": text}).decode()


def custom_input(arguments: str) -> str:
    """The one string of a call, whatever the model named it. Anything else goes as it was written."""
    try:
        values = list(msgspec.json.decode(arguments, type=dict[str, str]).values())
    except msgspec.DecodeError:
        return arguments
    return values[0] if len(values) == 1 else arguments


class Toolbox:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._callees: dict[str, Callee] = {}
        self._functions: dict[str, Tool] = {}
        self._by_bare_name: dict[str, list[Callee]] = {}

    def offer(self, tools: list[dict[str, Any]], param: str) -> list[dict[str, Any]]:
        """Returns those of the tools that the model gets, as a response lists them."""
        offered = []
        for index, tool in enumerate(tools):
            place, kind = f"{param}[{index}]", _kind(tool)
            if kind in _CALLABLE:
                offered.append(self._add(tool, place))
            elif kind == "namespace":
                offered.append(self._add_namespace(tool, place))
            else:
                detail = f"{place} ({kind!s:.40}) is a tool that only OpenAI hosts, so it is not offered."
                self._request.changes.append(Change("ignored-tool", detail))
        return offered

    def choose(self, choice: str | dict[str, Any]) -> None:
        """Gives the request those of the offered tools that `tool_choice` allows."""
        self._request.tools = list(self._functions.values())
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            entries = checked(choice.get("tools"), list[dict[str, Any]], "tool_choice.tools")
            spaces = {str(entry.get("name")) for entry in entries if entry.get("type") == "namespace"}
            allowed = [{"name": name} for name, one in self._callees.items() if one.namespace in spaces]
            allowed += [self._chosen(one) for one in entries if _kind(one) in _CALLABLE]
            choice = {**choice, "tools": allowed}
        elif isinstance(choice, dict):
            choice = self._chosen(choice)
        choose_tools(self._request, choice)

    def callee(self, name: str) -> Callee:
        """Whom the model means. It may leave out a namespace where the rest of the name is enough."""
        if name in self._callees:
            return self._callees[name]
        candidates = self._by_bare_name.get(name, [])
        return candidates[0] if len(candidates) == 1 else Callee(name)

    def _chosen(self, choice: dict[str, Any]) -> dict[str, Any]:
        if (kind := _kind(choice)) not in _CALLABLE:
            message = f"'tool_choice' forces {kind!s:.40}, a tool that only OpenAI hosts."
            raise BadRequest(message, "tool_choice", "unsupported_value")
        named = checked(choice, _Named, "tool_choice")
        callee = self.callee(flat_name(named.name, named.namespace))
        return {"name": flat_name(callee.name, callee.namespace)}

    def _add_namespace(self, tool: dict[str, Any], param: str) -> dict[str, Any]:
        space = checked(tool, _Named, param)
        members = []
        for index, member in enumerate(checked(tool.get("tools"), list[dict[str, Any]], f"{param}.tools")):
            if _kind(member) not in _CALLABLE:
                place = f"{param}.tools[{index}].type"
                raise BadRequest(f"'{place}' must be function or custom.", place, "invalid_value")
            # Said once: with every member, it would cost its length times their number.
            about = None if index else space.description
            members.append(self._add(member, f"{param}.tools[{index}]", space.name, about))
        return {**tool, "description": space.description or "", "tools": members}

    def _add(
        self, tool: dict[str, Any], param: str, namespace: str | None = None, about: str | None = None
    ) -> dict[str, Any]:
        named = checked(tool, _Named, param)
        callee = Callee(named.name, namespace, tool.get("type") == "custom")
        name = flat_name(named.name, namespace)
        if self._callees.get(name, callee) != callee:
            raise BadRequest(f"Two tools would both be called '{name}'.", f"{param}.name", "invalid_value")
        notes = [named.description, about and f"About the {namespace} tools: {about}"]
        if callee.is_custom:
            function = Tool({"name": name, "description": "", "parameters": _ONE_STRING})
            notes.append(self._describe(named.format, param))
        else:
            function = read_function({key: tool[key] for key in tool if key in _FUNCTION_KEYS}, param)
            function.function["name"] = name
            tool = {"parameters": None, "strict": None, **tool, "type": "function"}
        if any(notes):
            function.function["description"] = "\n\n".join(filter(None, notes))
        if name not in self._callees:
            self._callees[name] = callee
            self._by_bare_name.setdefault(callee.name, []).append(callee)
        self._functions[name] = (
            function  # A later declaration, as in `additional_tools`, replaces an earlier.
        )
        return tool

    def _describe(self, form: _Format | None, param: str) -> str | None:
        if not form or not form.definition:
            return None
        detail = f"The grammar of {param} is shown to the model, but not enforced."
        self._request.changes.append(Change("custom-tool", detail))
        return f"The input must fit this {form.syntax} grammar:\n{form.definition}"
