"""What a Responses request becomes, and what is refused."""

import pytest

from chatshim.api import encrypted_reasoning
from chatshim.api.chat import ChatCodec
from chatshim.api.responses import ResponsesCodec, StoredHistory
from chatshim.errors import BadRequest
from chatshim.request import Message, ToolCall

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
FUNCTION = {"name": "tide", "description": "Tides.", "parameters": SCHEMA, "strict": True}
TIDE = {"type": "function", **FUNCTION}
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "x"},
}
SEA = {"type": "namespace", "name": "sea", "description": "All at sea.", "tools": [TIDE, PATCH]}
SEARCH = {"type": "web_search"}
USER = {"role": "user", "content": "Tide?"}
TURN = [
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
    {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "tide", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "b", "namespace": "sea", "name": "patch", "input": 'x"'},
    {"type": "function_call_output", "call_id": "a", "output": "low"},
    {"type": "custom_tool_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "done"}]},
]


def decoded(defaults=None, **body):
    return ResponsesCodec(StoredHistory(), {"model": "m", "input": "Tide?", **body}, defaults or {}).request


def saying(part):
    return {"input": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("body", "chat"),
    [
        ({}, {}),
        ({"instructions": "Be brief."}, {"messages": [{"role": "system", "content": "Be brief."}, USER]}),
        (saying({"type": "input_text", "text": "Tide?"}), {}),
        (
            saying({"type": "input_image", "image_url": "data:,", "detail": "low"}),
            {
                "messages": [
                    {
                        "role": "user",
                        "content": [{"type": "image_url", "image_url": {"url": "data:,", "detail": "low"}}],
                    }
                ]
            },
        ),
        ({"max_output_tokens": 7, "top_k": 3, "mirostat": 2}, {"max_tokens": 7, "top_k": 3, "mirostat": 2}),
        ({"reasoning": {"effort": "low", "summary": "auto"}}, {"reasoning_effort": "low"}),
        ({"include": ["message.output_text.logprobs"]}, {"logprobs": True}),
        (
            {"tools": [TIDE], "tool_choice": {"type": "function", "name": "tide"}},
            {"tools": [{"function": FUNCTION}], "tool_choice": {"function": {"name": "tide"}}},
        ),
        (
            {"background": False, "conversation": None, "include": [], "text": {"format": {"type": "text"}}},
            {},
        ),
    ],
)
def test_a_request_means_what_its_chat_twin_means(body, chat):
    assert decoded(**body) == ChatCodec({"model": "m", "messages": [USER], **chat}, {}).request


@pytest.mark.parametrize("typed", [True, False])
def test_replayed_items_are_one_turn(typed):
    items = [{key: value for key, value in item.items() if typed or key != "type"} for item in TURN]
    calls = (ToolCall("a", "tide", "{}"), ToolCall("b", "sea__patch", '{"input": "x\\""}'))
    assert decoded(input=[USER, *items]).messages == [
        Message("user", "Tide?"),
        Message("assistant", "Looking.", reasoning="Hm.", tool_calls=calls),
        Message("tool", "low", tool_call_id="a"),
        Message("tool", "done", tool_call_id="b"),
    ]


@pytest.mark.parametrize(
    ("item", "reasoning"),
    [
        ({"summary": [{"text": "short"}], "content": [{"text": "long"}]}, "long"),
        ({"summary": [], "encrypted_content": encrypted_reasoning.pack("pâcked")}, "pâcked"),
        ({"summary": [], "encrypted_content": "T1BBUVVF"}, None),
        ({"summary": [], "encrypted_content": "chatshim:é"}, None),
    ],
)
def test_reasoning_is_read_once_from_its_fullest_form(item, reasoning):
    request = decoded(input=[USER, item, {"role": "assistant", "content": "Low."}, USER])
    assert request.messages[1] == Message("assistant", "Low.", reasoning=reasoning)
    assert [change.rule for change in request.changes] == ([] if reasoning else ["ignored-item"])


def test_a_format_overrules_the_default_one():
    form = {"type": "json_schema", "name": "Port", "description": "A port.", "schema": SCHEMA}
    constraint = decoded({"guided_regex": "a"}, text={"format": form}).constraint
    assert (constraint.value, constraint.param) == (SCHEMA, "text.format.schema")
    assert constraint.description == "A port."


def test_a_tool_declared_again_is_replaced():
    (tool,) = decoded(tools=[{"type": None, "name": "tide"}, TIDE]).tools
    assert tool.function == FUNCTION


def test_every_kind_of_tool_is_a_function_or_is_recorded():
    request = decoded(tools=[SEARCH, SEA], input=[USER, {"type": "additional_tools", "tools": [TIDE]}])
    first, custom, _ = request.tools
    assert [tool.name for tool in request.tools] == ["sea__tide", "sea__patch", "tide"]
    assert first.function["description"] == "Tides.\n\nAbout the sea tools: All at sea."
    assert custom.parameters["required"] == ["input"]
    assert custom.function["description"].endswith("lark grammar:\nx")
    assert [change.rule for change in request.changes] == ["ignored-tool"]


@pytest.mark.parametrize(
    ("choice", "names", "forced"),
    [
        ({"type": "custom", "name": "patch"}, ["tide", "sea__tide", "sea__patch"], "sea__patch"),
        ({"name": "tide", "namespace": "sea"}, ["tide", "sea__tide", "sea__patch"], "sea__tide"),
        ({"type": "allowed_tools", "mode": "required", "tools": [SEARCH, TIDE]}, ["tide"], None),
        ({"type": "allowed_tools", "mode": "required", "tools": [SEA]}, ["sea__tide", "sea__patch"], None),
    ],
)
def test_a_choice_names_tools_as_the_client_knows_them(choice, names, forced):
    request = decoded(tools=[TIDE, SEA, SEARCH], tool_choice=choice)
    assert [tool.name for tool in request.tools] == names
    assert (request.tool_choice, request.forced_tool) == ("required", forced)


@pytest.mark.parametrize(
    "hint",
    [
        {"truncation": "auto"},
        {"text": {"verbosity": "low"}},
        {"max_tool_calls": 2},
        {"include": ["file_search_call.results"]},
    ],
)
def test_an_idle_hint_is_recorded_and_not_forwarded(hint):
    request = decoded(**hint)
    assert ([change.rule for change in request.changes], request.extra) == (["no-effect"], {})


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"messages": [USER]}, "messages"),
        ({"n": 2}, "n"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": 3}, "input"),
        ({"input": ["Tide?"]}, "input[0]"),
        ({"input": [{"summary": []}]}, "input"),
        ({"input": [{"role": ["user"], "content": "a"}]}, "input[0].role"),
        ({"input": [{"role": "user"}]}, "input[0]"),
        ({"input": [{"type": ["message"]}]}, "input[0].type"),
        ({"input": [USER, {"type": "compaction", "encrypted_content": "a"}]}, "input[1].type"),
        (saying({"type": "input_image", "file_id": "file_1"}), "input[0].content[0].file_id"),
        (saying({"type": "input_file", "file_id": "file_1"}), "input[0].content[0].file_id"),
        (saying({"type": "input_file", "file_url": "http://localhost/a"}), "input[0].content[0].file_url"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format"),
        ({"text": "json"}, "text"),
        ({"tools": [{"type": "function"}]}, "tools[0]"),
        ({"tools": [{**TIDE, "parameters": 1}]}, "tools[0].parameters"),
        ({"tools": [SEA, {**TIDE, "name": "sea__tide"}]}, "tools[1].name"),
        ({"tools": [{**SEA, "tools": [SEA]}]}, "tools[0].tools[0].type"),
        ({"tools": [SEARCH, TIDE], "tool_choice": SEARCH}, "tool_choice"),
        ({"tools": [SEARCH], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [TIDE], "tool_choice": {"type": "function", "name": "moon"}}, "tool_choice"),
    ],
)
def test_a_refusal_names_the_field(body, param):
    with pytest.raises(BadRequest) as refusal:
        decoded(**body)
    assert refusal.value.param == param
    assert param.partition("[")[0] in refusal.value.message
