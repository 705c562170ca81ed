"""Histories and schemas that agents send, through the whole proxy, on the templates they were reported on."""

import json

import pytest

from tests.parsers.answers import as_tool, record
from tests.parsers.families import FAMILIES
from tests.policy.prompting import CHAT, TIDE, assistant, exchange, rules, succeed, text_part, user
from tests.templates.published import published

QUESTION = user("When is high water?")


@pytest.fixture
def ask(fake, proxy):
    """Sends a chat to a model that writes `script`. Returns the reply and the server's generation."""

    async def send(template, messages, script="At noon.", **body):
        server = fake("llama", template=published(template).source)
        server.default = [script]
        return await succeed(await proxy(server), CHAT, {"messages": messages, **body}), server.generations[
            -1
        ]

    return send


async def test_reasoning_as_a_content_part(ask):
    turn = assistant([{"type": "thinking", "thinking": "Check."}, text_part("At noon.")])
    _, sent = await ask("ministral-3-reasoning", [QUESTION, turn, user("Sure?")])
    assert "[THINK]Check.[/THINK]At noon." in sent.prompt


async def test_results_in_another_order(ask):
    (first, noon), (second, dusk) = exchange(result="Noon.", id="a"), exchange(result="Dusk.", id="b")
    calls = assistant(None, tool_calls=first["tool_calls"] + second["tool_calls"])
    reply, sent = await ask("qwen-3.5", [QUESTION, calls, dusk, noon], tools=[TIDE])
    assert sent.prompt.index("Noon.") < sent.prompt.index("Dusk.")
    assert "order-results" in rules(reply)


async def test_text_beside_a_call(ask):
    first, second = exchange(id="a"), exchange(id="b")
    first[0] |= {"reasoning_content": "Look it up."}
    second[0] |= {"reasoning_content": "Look again.", "content": "Now verifying."}
    _, before = await ask("gpt-oss", [QUESTION, *first], tools=[TIDE])
    _, after = await ask("gpt-oss", [QUESTION, *first, *second], tools=[TIDE])
    assert after.prompt.startswith(before.prompt)
    assert all(text in after.prompt for text in ("Look it up.", "Look again.", "Now verifying."))
    assert "<|channel|>final" not in after.prompt


async def test_half_a_character(ask):
    cut = exchange(json.dumps({"port": "Cork \udf0a"}), "Calm sea \ud83c")
    _, sent = await ask("qwen-3", [QUESTION, *cut], tools=[TIDE])
    assert "Cork \ufffd" in sent.prompt
    assert "Calm sea \ufffd" in sent.prompt


async def test_a_schema_that_the_template_loses(ask):
    parameters = record(trip={"$ref": "#/$defs/Trip"}) | {"$defs": {"Trip": record(berth={"type": "string"})}}
    _, sent = await ask("gemma-4", [QUESTION], tools=[as_tool("book", parameters)])
    assert "berth:{" in sent.prompt


async def test_nullable(ask):
    tool = as_tool("tide", record(port={"type": "string", "nullable": True}), strict=True)
    script = FAMILIES["qwen-3"].calling("PORT").replace('"PORT"', "null")
    reply, sent = await ask("qwen-2.5", [QUESTION], script, tools=[tool], tool_choice="required")
    (call,) = reply.json["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"port": None}
    assert '"null"' in sent.request.body["grammar"]


async def test_a_null_keyword(ask):
    tool = as_tool("tide", record(port={"type": "string"}) | {"required": None})
    script = FAMILIES["qwen-3"].calling("Cork")
    reply, _ = await ask("qwen-2.5", [QUESTION], script, tools=[tool], tool_choice="required")
    assert reply.json["choices"][0]["finish_reason"] == "tool_calls"


async def test_input_that_breaks_a_custom_tools_grammar_is_an_error(fake, proxy):
    server = fake("llama", template=published("qwen-2.5").source)
    server.default = ['<tool_call>\n{"name": "dial", "arguments": {"input": "twelve"}}\n</tool_call>']
    form = {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: /[0-9]+/"}}
    tools = [{"type": "custom", "custom": {"name": "dial", "format": form}}]
    reply = await (await proxy(server)).post(CHAT, {"model": "m", "messages": [QUESTION], "tools": tools})
    assert reply.status == 422
    assert "does not fit the tool's grammar" in reply.json["error"]["message"]
