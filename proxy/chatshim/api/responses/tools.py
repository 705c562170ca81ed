"""Shows every type of tool to the model as a plain function, and maps its calls back to the tools."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from chatshim.api.body import Json, checked
from chatshim.api.custom_tools import read_custom_tool
from chatshim.api.responses.built_in_tools import BUILT_IN_TOOLS
from chatshim.api.tools import NAMED_TYPES, choose_tools, ignored_tool, read_function, tool_type
from chatshim.errors import BadRequest
from chatshim.request import Request, Tool

Name = Annotated[str, Meta(min_length=1, max_length=512)]

_FUNCTION_KEYS = ("name", "description", "parameters", "strict")


class Callee(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    type: str = "function"


class _NamedTool(Struct):
    name: Name
    namespace: Name | None = None
    description: str | None = None


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


class Toolbox:
    """The tools of one request, by the names that the model sees."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._callees: dict[str, Callee] = {}
        self._functions: dict[str, Tool] = {}
        self._by_bare_name: dict[str, list[Callee]] = {}

    def offer(self, tools: list[Json], param: str) -> list[Json]:
        """Registers the tools that the client runs, and returns them as a response lists them."""
        offered = []
        for index, tool in enumerate(tools):
            place, kind = f"{param}[{index}]", tool_type(tool)
            if kind in NAMED_TYPES:
                offered.append(self._add(tool, place))
            elif kind == "namespace":
                offered.append(self._add_namespace(tool, place))
            elif (built_in := BUILT_IN_TOOLS.get(kind)) and built_in.is_run_by_client(tool):
                function = read_function({"name": built_in.name, **built_in.function(tool)}, place)
                self._register(Callee(built_in.name, type=kind), function, place)
                offered.append(tool)
            else:
                self._request.changes.append(ignored_tool(tool, place))
        return offered

    def choose(self, choice: str | Json) -> None:
        """Gives the request those of the offered tools that `tool_choice` allows."""
        self._request.tools = list(self._functions.values())
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            entries = checked(choice.get("tools"), list[Json], "tool_choice.tools")
            spaces = {str(entry.get("name")) for entry in entries if entry.get("type") == "namespace"}
            allowed = [{"name": name} for name, one in self._callees.items() if one.namespace in spaces]
            allowed += [
                self._chosen(one) for one in entries if tool_type(one) in (*NAMED_TYPES, *BUILT_IN_TOOLS)
            ]
            choice = {**choice, "tools": allowed}
        elif isinstance(choice, dict):
            choice = self._chosen(choice)
        choose_tools(self._request, choice)

    def callee(self, name: str) -> Callee:
        """Returns the tool that the model called. It may leave out a namespace if the name is unique."""
        if name in self._callees:
            return self._callees[name]
        candidates = self._by_bare_name.get(name, [])
        return candidates[0] if len(candidates) == 1 else Callee(name)

    def _chosen(self, choice: Json) -> Json:
        if built_in := BUILT_IN_TOOLS.get(kind := tool_type(choice)):
            return {"name": built_in.name}
        if kind not in NAMED_TYPES:
            message = f"'tool_choice' forces {kind:.40}, a tool that only OpenAI hosts."
            raise BadRequest(message, "tool_choice", "unsupported_value")
        named = checked(choice, _NamedTool, "tool_choice")
        callee = self.callee(flat_name(named.name, named.namespace))
        return {"name": flat_name(callee.name, callee.namespace)}

    def _add_namespace(self, tool: Json, param: str) -> Json:
        space = checked(tool, _NamedTool, param)
        members = []
        for index, member in enumerate(checked(tool.get("tools"), list[Json], f"{param}.tools")):
            if tool_type(member) not in NAMED_TYPES:
                place = f"{param}.tools[{index}].type"
                raise BadRequest(f"'{place}' must be function or custom.", place, "invalid_value")
            # Only the first member gets the namespace's description, to keep the prompt short.
            about = None if index else space.description
            members.append(self._add(member, f"{param}.tools[{index}]", space.name, about))
        return {**tool, "description": space.description or "", "tools": members}

    def _add(self, tool: Json, param: str, namespace: str | None = None, about: str | None = None) -> Json:
        named = checked(tool, _NamedTool, param)
        callee = Callee(named.name, namespace, tool_type(tool))
        if callee.type == "custom":
            function = read_custom_tool(tool, param)
        else:
            function = read_function({key: tool[key] for key in tool if key in _FUNCTION_KEYS}, param)
            tool = {"parameters": None, "strict": None, **tool, "type": "function"}
        if about:
            own = function.function.get("description", "")
            function.function["description"] = f"{own}\n\nAbout the {namespace} tools: {about}".lstrip()
        self._register(callee, function, param)
        return tool

    def _register(self, callee: Callee, function: Tool, param: str) -> None:
        """Adds a tool. A later declaration, as in `additional_tools`, replaces an earlier one."""
        name = function.function["name"] = flat_name(callee.name, callee.namespace)
        if self._callees.get(name, callee) != callee:
            raise BadRequest(f"Two tools would both be called '{name}'.", f"{param}.name", "invalid_value")
        if name not in self._callees:
            self._callees[name] = callee
            self._by_bare_name.setdefault(callee.name, []).append(callee)
        self._functions[name] = function
