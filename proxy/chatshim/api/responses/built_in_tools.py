"""The tools that the API defines and the client runs. A model sees each as a function."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import msgspec
from msgspec import Struct

from chatshim.api.body import Json, checked
from chatshim.api.codec import to_json
from chatshim.api.tools import INTEGER_SCHEMA, TEXT_SCHEMA, object_schema

Output = str | list[Json | str] | None
"""A result's content, as a function's would be sent."""

_TEXTS = {"type": "array", "items": TEXT_SCHEMA}


def _validated(value: object, kind: type[Struct]) -> Json:
    """Returns the value's fields, with defaults filled in, or raises `msgspec.ValidationError`."""
    return dict(msgspec.to_builtins(msgspec.convert(value, kind)))


def _without_unset(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None and value != {}}


class BuiltInTool(ABC):
    name: ClassVar[str]
    """The function's name. Its calls are items of the type `{name}_call`."""
    prefix: ClassVar[str]
    """What the ids of those items start with."""

    def is_run_by_client(self, tool: Json) -> bool:
        return True

    @abstractmethod
    def function(self, tool: Json) -> Json:
        """Returns the description and parameters that the model is shown for a declaration."""

    @abstractmethod
    def call_fields(self, arguments: Json) -> Json:
        """Returns the call item's own fields, or raises `msgspec.ValidationError` for unfit arguments."""

    @abstractmethod
    def arguments(self, call: Json, param: str) -> Json:
        """Returns the arguments that a call item stands for."""

    def output(self, result: Json, param: str) -> Output:
        return checked(result.get("output"), str, f"{param}.output")


class _PatchOperation(Struct):
    type: Literal["create_file", "update_file", "delete_file"]
    path: str
    diff: str = ""


class _ApplyPatch(BuiltInTool):
    name, prefix = "apply_patch", "apc"

    def function(self, tool: Json) -> Json:
        diff = (
            "For create_file, every line of the file after a '+'. For update_file, hunks that each start "
            "with a line '@@', followed by lines that start with ' ' (kept), '-' (removed) or '+' (added)."
        )
        return {
            "description": "Creates, updates or deletes one file.",
            "parameters": object_schema(
                "type",
                "path",
                type={**TEXT_SCHEMA, "enum": ["create_file", "update_file", "delete_file"]},
                path=TEXT_SCHEMA,
                diff={**TEXT_SCHEMA, "description": diff},
            ),
        }

    def call_fields(self, arguments: Json) -> Json:
        operation = _validated(arguments.get("operation", arguments), _PatchOperation)
        if operation["type"] == "delete_file":
            del operation["diff"]
        return {"operation": operation}

    def arguments(self, call: Json, param: str) -> Json:
        return checked(call.get("operation"), dict, f"{param}.operation")

    def output(self, result: Json, param: str) -> Output:
        log = checked(result.get("output") or "", str, f"{param}.output")
        return f"Failed. {log}".rstrip() if result.get("status") == "failed" else log or "Done."


class _Exec(Struct):
    command: list[str]
    env: dict[str, str] = {}
    working_directory: str | None = None
    timeout_ms: int | None = None


class _LocalShell(BuiltInTool):
    name, prefix = "local_shell", "lsh"

    def function(self, tool: Json) -> Json:
        return {
            "description": "Runs a program on the user's machine, and returns its output.",
            "parameters": object_schema(
                "command",
                command={**_TEXTS, "description": 'The program and its arguments, such as ["ls", "-l"].'},
                working_directory=TEXT_SCHEMA,
                timeout_ms=INTEGER_SCHEMA,
                env={"type": "object", "additionalProperties": TEXT_SCHEMA},
            ),
        }

    def call_fields(self, arguments: Json) -> Json:
        action = _validated(arguments.get("action", arguments), _Exec)
        return {"action": {"type": "exec", "env": {}, **_without_unset(action)}}

    def arguments(self, call: Json, param: str) -> Json:
        return _without_unset(checked(call.get("action"), dict, f"{param}.action") | {"type": None})


class _Commands(Struct):
    commands: list[str]
    timeout_ms: int | None = None
    max_output_length: int | None = None


class _CommandOutcome(Struct):
    type: str
    exit_code: int = 0


class _CommandOutput(Struct):
    outcome: _CommandOutcome
    stdout: str = ""
    stderr: str = ""

    @property
    def text(self) -> str:
        ending = "Timed out." if self.outcome.type == "timeout" else f"Exit code: {self.outcome.exit_code}"
        return "\n".join(filter(None, (self.stdout, self.stderr and f"stderr: {self.stderr}", ending)))


class _Shell(BuiltInTool):
    name, prefix = "shell", "sh"

    def is_run_by_client(self, tool: Json) -> bool:
        environment = tool.get("environment")
        return not isinstance(environment, dict) or environment.get("type") == "local"

    def function(self, tool: Json) -> Json:
        description = "Runs shell commands on the user's machine, and returns their output."
        if isinstance(environment := tool.get("environment"), dict) and environment.get("skills"):
            skills = to_json(environment["skills"]).decode()
            description += f" Before you use one of these skills, read SKILL.md at its path: {skills}"
        parameters = object_schema(
            "commands", commands=_TEXTS, timeout_ms=INTEGER_SCHEMA, max_output_length=INTEGER_SCHEMA
        )
        return {"description": description, "parameters": parameters}

    def call_fields(self, arguments: Json) -> Json:
        return {"action": _validated(arguments.get("action", arguments), _Commands), "environment": None}

    def arguments(self, call: Json, param: str) -> Json:
        return _without_unset(checked(call.get("action"), dict, f"{param}.action"))

    def output(self, result: Json, param: str) -> Output:
        outputs = checked(result.get("output"), list[_CommandOutput], f"{param}.output")
        return "\n\n".join(output.text for output in outputs)


class _ToolSearch(BuiltInTool):
    name, prefix = "tool_search", "tsc"

    def is_run_by_client(self, tool: Json) -> bool:
        return tool.get("execution") == "client"

    def function(self, tool: Json) -> Json:
        return {
            "description": tool.get("description") or "Finds more tools.",
            "parameters": tool.get("parameters") or object_schema("query", query=TEXT_SCHEMA),
        }

    def call_fields(self, arguments: Json) -> Json:
        return {"execution": "client", "arguments": arguments}

    def arguments(self, call: Json, param: str) -> Json:
        return checked(call.get("arguments"), dict, f"{param}.arguments")


def _action(kind: str, **fields: Json) -> Json:
    return object_schema("type", *fields, type={"const": kind}, **fields)


_POINT = {"x": INTEGER_SCHEMA, "y": INTEGER_SCHEMA}
_ACTIONS = [
    _action("screenshot"),
    _action("click", button={"enum": ["left", "right", "wheel", "back", "forward"]}, **_POINT),
    _action("double_click", **_POINT, keys=_TEXTS),
    _action("move", **_POINT),
    _action("drag", path={"type": "array", "items": object_schema(*_POINT, **_POINT)}),
    _action("scroll", **_POINT, scroll_x=INTEGER_SCHEMA, scroll_y=INTEGER_SCHEMA),
    _action("type", text=TEXT_SCHEMA),
    _action("keypress", keys=_TEXTS),
    _action("wait"),
]


class _ComputerActions(Struct, omit_defaults=True):
    action: Json | None = None
    actions: list[Json] | None = None

    def __post_init__(self) -> None:
        if not (self.action or self.actions):
            raise ValueError("Expected an action")


class _Computer(BuiltInTool):
    name, prefix = "computer", "cu"

    def function(self, tool: Json) -> Json:
        description = "Uses the mouse and keyboard of a computer, and returns a screenshot."
        action = {"anyOf": _ACTIONS}
        if tool["type"] == "computer":
            parameters = object_schema("actions", actions={"type": "array", "items": action})
        else:
            parameters = object_schema("action", action=action)
            width, height = tool.get("display_width"), tool.get("display_height")
            description += f" Environment: {tool.get('environment')}, {width} by {height} pixels."
        return {"description": description, "parameters": parameters}

    def call_fields(self, arguments: Json) -> Json:
        return {**_validated(arguments, _ComputerActions), "pending_safety_checks": []}

    def arguments(self, call: Json, param: str) -> Json:
        return dict(msgspec.to_builtins(checked(call, _ComputerActions, param)))

    def output(self, result: Json, param: str) -> Output:
        return [{**checked(result.get("output"), dict, f"{param}.output"), "type": "input_image"}]


BUILT_IN_TOOLS: dict[str, BuiltInTool] = {
    **{tool.name: tool for tool in (_ApplyPatch(), _LocalShell(), _Shell(), _ToolSearch())},
    **dict.fromkeys(("computer", "computer_use", "computer_use_preview"), _Computer()),
}
"""Each tool, by the `type` of a declaration or a `tool_choice`."""
BUILT_IN_CALLS = {f"{tool.name}_call": tool for tool in BUILT_IN_TOOLS.values()}
BUILT_IN_RESULTS = {f"{tool.name}_call_output": tool for tool in BUILT_IN_TOOLS.values()}
