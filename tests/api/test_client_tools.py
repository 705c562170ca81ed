"""Tools other than functions that a client runs: their declarations, calls, streams and history."""

import json

import pytest

from chatshim.api.chat import ChatCodec
from chatshim.api.custom_tools import InputDecoder, custom_arguments
from chatshim.api.responses import ResponsesCodec, StoredHistory
from chatshim.errors import BadRequest
from chatshim.events import Reply, Usage
from chatshim.request import Constraint, Message, ToolCall
from tests.api.test_responses import USER, decoded
from tests.api.test_responses_output import CALLED, CUT, call, parsed, whole
from tests.conformance.openai_api import conforms

DIGITS = {"type": "grammar", "grammar": {"syntax": "regex", "definition": r"\d+"}}
DIAL = {"type": "custom", "custom": {"name": "dial", "description": "Dials.", "format": DIGITS}}
TIDE = {"type": "function", "function": {"name": "tide"}}
DIALLED = {"id": "call_0", "type": "custom", "custom": {"name": "dial", "input": "112"}}


def chat(**body):
    return ChatCodec({"messages": [USER], "tools": [TIDE, DIAL]} | body, {})


def test_a_chats_custom_tool_is_a_function_with_a_grammar():
    _, dial = chat().request.tools
    assert dial.function["description"] == "Dials.\n\nThe input must fit this regex grammar:\n\\d+"
    assert dial.input_grammar == Constraint("regex", r"\d+", "tools[1].custom.format")


@pytest.mark.parametrize(
    ("choice", "names", "forced"),
    [
        ({"type": "custom", "custom": {"name": "dial"}}, ["tide", "dial"], "dial"),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [DIAL]}}, ["dial"], None),
        ("tide", ["tide", "dial"], "tide"),
    ],
)
def test_a_chat_can_choose_any_of_its_tools(choice, names, forced):
    request = chat(tool_choice=choice).request
    assert ([tool.name for tool in request.tools], request.forced_tool) == (names, forced)


def test_tgis_name_for_parameters_is_read():
    (tool,) = chat(tools=[{"function": {"name": "tide", "arguments": {"type": "object"}}}]).request.tools
    assert tool.function == {"name": "tide", "parameters": {"type": "object"}}


def test_a_chats_custom_call_goes_out_and_comes_back():
    reply = Reply()
    reply.add([*call("dial", '{"input": "112"}'), CALLED])
    message = conforms(json.loads(chat().whole([reply], Usage())))["choices"][0]["message"]
    assert message["tool_calls"] == [DIALLED]
    _, turn = chat(messages=[USER, message]).request.messages
    assert turn.tool_calls == (ToolCall("call_0", "dial", '{"input": "112"}'),)


@pytest.mark.parametrize(
    ("fragments", "inputs"), [(['{"input": "1', '12"}'], ["1", "12"]), (['{"number"', ': "112"}'], ["112"])]
)
def test_a_chats_custom_call_streams(fragments, inputs):
    codec, events = chat(stream=True), [*call("dial", *fragments), CALLED]
    lines = b"".join(codec.chunks(0, [event]) for event in events).decode().split("data: ")[1:]
    deltas = [json.loads(line)["choices"][0]["delta"] for line in lines]
    assert [each for delta in deltas for each in delta.get("tool_calls", ())] == [
        {"index": 0, **DIALLED, "custom": {"name": "dial", "input": ""}},
        *({"index": 0, "custom": {"input": text}} for text in inputs),
    ]


@pytest.mark.parametrize("size", [1, 2, 5, 100])
def test_input_is_decoded_wherever_the_arguments_are_cut(size):
    text = 'a"\\\né🌊"}'
    for arguments in (custom_arguments(text), json.dumps({"input": text, "more": "x"}, indent=1)):
        decoder = InputDecoder()
        pieces = [decoder.feed(arguments[at : at + size]) for at in range(0, len(arguments), size)]
        assert ("".join(pieces), decoder.finish()) == (text, "")


PATCH = {"type": "update_file", "path": "a.py", "diff": "@@\n-a\n+b\n"}
CLICK = {"type": "click", "button": "left", "x": 1, "y": 2}
SCREEN = {"environment": "linux", "display_width": 8, "display_height": 6}
SHOT = {"output": {"type": "computer_screenshot", "image_url": "data:,"}}
EXITED = {"stdout": "a.py", "stderr": "slow", "outcome": {"type": "exit", "exit_code": 1}}
BUILT_IN = {
    "apply_patch": ({}, PATCH, {"operation": PATCH}, {"status": "failed", "output": "No."}, "Failed. No."),
    "local_shell": (
        {},
        {"command": ["ls"]},
        {"action": {"type": "exec", "command": ["ls"], "env": {}}},
        {"output": "a.py"},
        "a.py",
    ),
    "shell": (
        {"environment": {"type": "local"}},
        {"commands": ["ls"], "timeout_ms": 5},
        {"action": {"commands": ["ls"], "timeout_ms": 5, "max_output_length": None}},
        {"output": [EXITED]},
        "a.py\nstderr: slow\nExit code: 1",
    ),
    "tool_search": (
        {"execution": "client"},
        {"query": "sea"},
        {"arguments": {"query": "sea"}, "execution": "client"},
        {"type": "tool_search_output", "tools": [{"type": "function", "name": "tide"}]},
        "Tools found: tide",
    ),
    "computer": ({}, {"actions": [CLICK]}, {"actions": [CLICK]}, SHOT, ""),
    "computer_use_preview": (SCREEN, {"action": CLICK}, {"action": CLICK}, SHOT, ""),
}


@pytest.mark.parametrize("kind", BUILT_IN)
def test_a_built_in_tools_call_goes_out_and_comes_back(kind):
    options, arguments, fields, output, text = BUILT_IN[kind]
    body = {"tools": [{"type": kind, **options}]}
    request = decoded(**body, tool_choice={"type": kind})
    (name,) = [tool.name for tool in request.tools]
    assert (request.forced_tool, request.changes) == (name, [])

    events = [*call(name, json.dumps(arguments)), CALLED]
    (item,) = whole(events, **body)["output"]
    assert item.items() >= {"type": f"{name}_call", "call_id": "call_0", **fields}.items()

    codec = ResponsesCodec(StoredHistory(), {"model": "m", "input": "Go.", "stream": True, **body}, {})
    _, _, added, done, _ = parsed(codec.chunks(0, events) + codec.end(Usage()))
    assert done["item"] | {"id": item["id"]} == item
    assert added["item"] == done["item"] | {"status": "in_progress"}

    result = {"type": f"{name}_call_output", "call_id": "call_0", **output}
    later = decoded(**body, input=[USER, item, result])
    _, turn, answer = later.messages
    assert [(each.name, json.loads(each.arguments)) for each in turn.tool_calls] == [(name, arguments)]
    assert answer == Message("tool", text, tool_call_id="call_0", parts=answer.parts)
    assert bool(answer.parts) == (output is SHOT)
    assert ("tide" in [tool.name for tool in later.tools]) == (kind == "tool_search")


@pytest.mark.parametrize(
    ("arguments", "finish"), [('{"command": ["rm", "a', CUT), ('{"command": 1}', CALLED)]
)
def test_a_built_in_call_that_cannot_be_read_is_not_given_to_the_client_to_run(arguments, finish):
    (item,) = whole([*call("local_shell", arguments), finish], tools=[{"type": "local_shell"}])["output"]
    assert (item["type"], item["arguments"]) == ("function_call", arguments)


def test_each_ignored_tool_is_named():
    hosted = [
        {"type": "web_search"},
        {"type": "mcp", "server_label": "sea"},
        {"type": "shell", "environment": {"type": "container_auto"}},
        {"type": "tool_search"},
    ]
    for request in (decoded(tools=hosted), chat(tools=hosted).request):
        assert [change.ignored for change in request.changes] == [
            "web_search",
            "mcp:sea",
            "shell",
            "tool_search",
        ]


def test_a_grammar_of_an_unknown_syntax_is_refused():
    with pytest.raises(BadRequest) as refusal:
        decoded(tools=[{"type": "custom", "name": "a", "format": {"syntax": "peg", "definition": "a"}}])
    assert refusal.value.param == "tools[0].format.syntax"
