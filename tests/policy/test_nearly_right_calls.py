"""Calls that are nearly right, through the whole proxy, from a server that applies no grammar."""

import pytest

from chatshim.markers import MARKER
from tests.parsers.answers import QUESTION, as_tool, ask, ask_both_ways, record
from tests.templates.published import published

STRING = {"type": "string"}
FERRY = as_tool("ferry", record(port=STRING), description="Sailings")
CORK, BREST = ("ferry", {"port": "Cork"}), ("ferry", {"port": "Brest"})
JSON = '{"name": "ferry", "arguments": {"port": "Cork"}}'
TAGGED = "<tool_call>\n<function=ferry>\n<parameter=port>\nCork\n</parameter>\n</function>\n</tool_call>"


@pytest.fixture
def model(fake, proxy):
    async def start(name, **policy):
        template = published(name)
        tokens = template.special_tokens
        server = fake(
            "llama",
            template=template.source,
            special_tokens=[marker for marker in set(MARKER.findall(template.source)) if "|" in marker],
            bos_token=tokens.get("bos_token") or None,
            eos_token=tokens.get("eos_token") or "<|im_end|>",
        )
        return await proxy(server, **policy), server

    return start


SLIPS = {
    "a misspelt closing tag": ("qwen-3-coder", TAGGED.replace("</parameter>", "</parameter/>"), [CORK]),
    "a doubled tag": (
        "glm-4.7-flash",
        "</think><tool_call>ferry<arg_key>port</arg_key></arg_key><arg_value>Cork</arg_value></tool_call>",
        [CORK],
    ),
    "stray closing tags": (
        "qwen-3.5",
        "</think>\n\n" + TAGGED.replace("</tool_call>", "</function>\n</function_invocation>\n</tool_call>"),
        [CORK],
    ),
    "no wrapper": ("qwen-2.5", JSON, [CORK]),
    "a list": (
        "smollm-2",
        f"<tool_call>[{JSON}, {JSON.replace('Cork', 'Brest')}]</tool_call>",
        [CORK, BREST],
    ),
    "a namespace": ("gemma-4", '<|tool_call>call:functions.ferry{port:<|"|>Cork<|"|>}<tool_call|>', [CORK]),
    "a tool that was not offered": (
        "qwen-3-coder",
        TAGGED.replace("ferry", "Timetable"),
        [("Timetable", {"port": "Cork"})],
    ),
}


@pytest.mark.parametrize(("name", "text", "calls"), SLIPS.values(), ids=SLIPS)
async def test_the_client_gets_the_call_that_was_meant(model, name, text, calls):
    answer = await ask_both_ways(*await model(name), text, tools=[FERRY])
    assert (answer.calls, answer.text, answer.finish) == (calls, "", "tool_calls")


async def test_a_call_may_begin_before_the_reasoning_is_closed(model):
    answer = await ask_both_ways(*await model("qwen-3.5"), f"Look it up.\n\n{TAGGED}", tools=[FERRY])
    assert (answer.calls, answer.finish, answer.reasoning) == ([CORK], "tool_calls", "Look it up.")


async def test_a_call_that_is_only_drafted_is_not_made(model):
    text = f"Look it up.\n\n{TAGGED} but I need not.\n</think>\n\nAt noon."
    answer = await ask_both_ways(*await model("qwen-3.5"), text, tools=[FERRY])
    assert (answer.calls, answer.text, answer.finish) == ([], "At noon.", "stop")


async def test_an_unreadable_call_is_generated_again(model):
    chatshim, server = await model("qwen-3-coder")
    nameless = TAGGED.replace("<function=ferry>\n", "")
    answer = await ask_both_ways(chatshim, server, f"One moment.\n{nameless}", TAGGED, tools=[FERRY])
    assert (answer.calls, answer.text, answer.finish) == ([CORK], "One moment.", "tool_calls")
    assert server.generations[-1].request.body["grammar"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_that_stays_unreadable_is_an_error(model, stream):
    chatshim, server = await model("qwen-3-coder")
    for _ in range(4):
        server.script(TAGGED.replace("</parameter>", "</div>"))
    answer = await ask(chatshim, tools=[FERRY], stream=stream)
    assert "cannot be read" in answer.error["message"]


@pytest.mark.parametrize(
    "parameters",
    [
        {
            "anyOf": [
                record(zip={"type": "integer"}, land={"const": "A"}),
                record(zip=STRING, land={"const": "B"}),
            ]
        },
        record(zip={"allOf": [{"type": ["integer", "string"]}, STRING]}, land=STRING),
        record(zip={"$ref": "#code"}, land=STRING) | {"$defs": {"c": {"$anchor": "code"} | STRING}},
    ],
    ids=["anyOf", "allOf", "$anchor"],
)
async def test_a_strict_tools_raw_values_are_typed_by_its_whole_schema(model, parameters):
    text = TAGGED.replace("port>\nCork", "zip>\n12345\n</parameter>\n<parameter=land>\nB")
    tools = [as_tool("ferry", parameters, strict=True)]
    answer = await ask_both_ways(*await model("qwen-3-coder"), text, tools=tools)
    assert answer.calls == [("ferry", {"zip": "12345", "land": "B"})]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "kimi-k2",
            "<|tool_calls_section_begin|><|tool_call_begin|>functions.ferry:0<|tool_call_argument_begin|>"
            '{"port": "Cork"}<|tool_call_end|><|tool_calls_section_end|>',
        ),
        ("mistral-small-3.2", '[TOOL_CALLS]ferry[CALL_ID]abcDEF123[ARGS]{"port": "Cork"}'),
        (
            "solar-open",
            "<|tool_calls|><|tool_call:begin|>abcdefTURN<|tool_call:name|>ferry"
            '<|tool_call:args|>{"port": "Cork"}<|tool_call:end|>',
        ),
    ],
)
async def test_ids_never_repeat_and_the_model_still_sees_its_own(model, name, text):
    chatshim, server = await model(name)
    chat, ids = [*QUESTION], []
    for turn in range(3):
        server.script(text.replace("TURN", f"000{turn}"))
        answer = await ask(chatshim, messages=chat, tools=[FERRY])
        ids += answer.ids
        function = {"name": "ferry", "arguments": answer.raw_calls[0][1]}
        chat.append({"role": "assistant", "tool_calls": [{"id": ids[-1], "function": function}]})
        chat.append({"role": "tool", "tool_call_id": ids[-1], "content": "Noon"})
    assert len(set(ids)) == 3
    _, second, third = (generation.prompt for generation in server.generations[-3:])
    assert third.startswith(second + text.replace("TURN", "0001"))
    assert not any(call_id in third for call_id in ids)
