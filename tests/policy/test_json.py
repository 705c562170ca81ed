"""A reply that is delivered as complete is valid, and the model is told what is wanted."""

import json
import threading

import pytest

from chatshim.policy import output_constraints
from tests.parsers.answers import QUESTION, as_format, as_tool, ask, ask_both_ways, record
from tests.servers.script import Gate

STRING = {"type": "string"}
TEXT = as_format(record(text=STRING | {"description": "Any words"}))
TIDE = as_tool("tide", record(port=STRING))
RELAXED = record(ns={"type": "array", "items": {"type": "integer"}, "uniqueItems": True})


async def explained(chatshim, **body):
    return (await chatshim.post("/chatshim/explain", {"messages": QUESTION} | body)).json


@pytest.fixture(params=["llama", "llama_old", "vllm", "tgi"])
def unruly(request, fake):
    """A server that lets its model write anything, whatever the grammar."""
    return fake("tgi", binds=False) if request.param == "tgi" else fake(request.param)


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        pytest.param(record(k={"enum": ["zq"]}), "Roses are red.", id="json-enforcement/ignored"),
        pytest.param(
            record(k=STRING | {"pattern": r"^ok\?\!$"}), '{"k": "Nile"}', id="json-enforcement/fails-open"
        ),
        pytest.param(record(k=STRING | {"format": "date"}), '{"k": "2021-02-31"}', id="format"),
        pytest.param({"type": "object"}, '{"k": 1} and more', id="text-after"),
        pytest.param({"type": "object"}, "", id="nothing"),
    ],
)
async def test_an_invalid_reply_is_a_422_that_carries_it(unruly, proxy, schema, written):
    unruly.default = [written]
    answer = await ask(await proxy(unruly), response_format=as_format(schema))
    assert (answer.status, answer.error["code"]) == (422, "json_validation_failed")
    assert answer.error["failed_generation"] == written
    assert len(unruly.generations) == 3


async def test_json_enforcement_dialect(fake, proxy):
    server = fake("tgi")
    answer = await ask_both_ways(
        await proxy(server), server, '{"a": 1}', response_format={"type": "json_object"}
    )
    assert (answer.text, answer.finish) == ('{"a": 1}', "stop")
    assert server.generations[-1].request.body["parameters"]["grammar"]["type"] == "regex"


async def test_json_enforcement_with_tools(any_fake, proxy):
    chatshim, body = (
        await proxy(any_fake),
        {"tools": [TIDE], "response_format": as_format(record(time=STRING))},
    )
    call = '<tool_call>[{"name": "tide", "arguments": {"port": "Brest"}}]</tool_call>'
    called = await ask_both_ways(chatshim, any_fake, call, **body)
    assert (called.calls, called.finish) == ([("tide", {"port": "Brest"})], "tool_calls")
    answered = await ask_both_ways(chatshim, any_fake, '{"time": "<tool_call>"}', **body)
    assert (answered.text, answered.finish) == ('{"time": "<tool_call>"}', "stop")


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_json_enforcement_schema_unseen(any_fake, proxy, chats_as):
    form = as_format(record(t=STRING | {"description": "24-hour HH:MM"}))
    form["json_schema"]["description"] = "A reading of the clock"
    any_fake.script('{"t": "12:00"}')
    answer = await ask(await proxy(any_fake, chats_as=chats_as), response_format=form)
    assert "24-hour HH:MM" in any_fake.generations[-1].prompt
    assert "A reading of the clock" in any_fake.generations[-1].prompt
    assert "json-describe" in answer.rules


@pytest.mark.parametrize("choice", ["auto", "required"])
async def test_json_enforcement_uncompilable_schema(fake, proxy, choice):
    server = fake("llama")
    tools = [as_tool("noop", record()), as_tool("save", record(body=STRING | {"maxLength": 50000}))]
    call = '<tool_call>[{"name": "noop", "arguments": {}}]</tool_call>'
    answer = await ask_both_ways(await proxy(server), server, call, tools=tools, tool_choice=choice)
    assert answer.calls == [("noop", {})]


async def test_json_unfinished_whitespace_loop(fake, proxy):
    server = fake("tgi")  # The one fake that holds a script to its grammar.
    server.script('{"km":' + "\n" * 500)
    form = as_format(record(km={"type": "integer"}))
    await ask(await proxy(server, json={"retries": 0}), response_format=form, max_tokens=4000)
    assert "\n\n\n" not in server.generations[0].text


async def test_json_unfinished_truncated(any_fake, proxy):
    written = '{"text": "The Danube flows east through ten countries."}'
    answer = await ask_both_ways(await proxy(any_fake), any_fake, written, response_format=TEXT, max_tokens=6)
    assert answer.finish == "length"
    assert answer.text and written.startswith(answer.text)


async def test_json_unfinished_default_limit(any_fake, proxy):
    written = json.dumps({"text": "tide " * 150})
    answer = await ask_both_ways(await proxy(any_fake), any_fake, written, response_format=TEXT)
    assert (answer.text, answer.finish) == (written, "stop")


@pytest.mark.parametrize("route", [{}, {"prompt": "JSON:", "max_tokens": 50}], ids=["chat", "completion"])
@pytest.mark.parametrize("inside", ["a. b", "<|im_start|>", "<reponame>"])
async def test_no_stop_or_control_token_harms_a_document(unruly, proxy, route, inside):
    written = json.dumps({"text": inside})
    body = {"response_format": TEXT, "stop": [".", "}"], **route}
    answer = await ask_both_ways(await proxy(unruly), unruly, written, **body)
    assert (answer.text, answer.finish) == (written, "stop")
    assert "stop" in answer.rules


async def test_describing_changes_only_the_last_user_turn(fake, proxy):
    chatshim = await proxy(fake("llama"))
    chat = [*QUESTION, {"role": "assistant", "content": "High."}, {"role": "user", "content": "And Cork?"}]
    plain = (await explained(chatshim, messages=chat))["prompt"]
    described = (await explained(chatshim, messages=chat, response_format=TEXT))["prompt"]
    assert described.startswith(plain.partition("And Cork?")[0])
    assert described.count("<|im_start|>") == plain.count("<|im_start|>")
    assert described != plain


@pytest.mark.parametrize(("answer", "extends"), [('{"port": "Cork"}', True), ('{"port": 5}', False)])
async def test_the_description_stays_in_its_turn_while_the_answers_fit_it(fake, proxy, answer, extends):
    chatshim, chat = await proxy(fake("llama")), [*QUESTION]
    schema = {"name": "port", "schema": TIDE["function"]["parameters"]}
    body = {"response_format": {"type": "json_schema", "json_schema": schema}}
    prompt = (await explained(chatshim, messages=chat, **body))["prompt"]
    for question in ("And then?", "And last?"):
        chat += [{"role": "assistant", "content": answer}, {"role": "user", "content": question}]
        cached, prompt = prompt + answer, (await explained(chatshim, messages=chat, **body))["prompt"]
        assert prompt.startswith(cached) == extends
        assert prompt.count("fits this schema") == 1


async def test_each_step_of_a_tool_loop_extends_the_described_prompt(fake, proxy):
    chatshim, body = await proxy(fake("llama")), {"tools": [TIDE], "response_format": TEXT}
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
    steps = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "5"},
    ]
    first = (await explained(chatshim, **body))["prompt"]
    assert (await explained(chatshim, messages=QUESTION + steps, **body))["prompt"].startswith(first)


@pytest.mark.parametrize(
    "question", ["It is not a billing problem.", pytest.param("It is not billing. " * 200, id="long")]
)
@pytest.mark.parametrize("fields", [{}, {"tools": [TIDE]}])
async def test_the_whole_schema_is_shown_whatever_the_question_says(fake, proxy, question, fields):
    schema = record(team={"enum": ["billing", "sales"]}, stars={"type": "integer", "maximum": 5})
    body = {"messages": [{"role": "user", "content": question}], "json_schema": schema, **fields}
    assert json.dumps(schema) in (await explained(await proxy(fake("llama")), **body))["prompt"]


async def test_json_mode_suggests_no_keys_of_its_own(fake, proxy):
    chat = [{"role": "system", "content": "Use the keys port and time."}, *QUESTION]
    body = {"messages": chat, "response_format": {"type": "json_object"}}
    prompt = (await explained(await proxy(fake("llama")), **body))["prompt"]
    wording = "Answer with a JSON object that has only the keys that the answer needs."
    assert f"user\n{QUESTION[0]['content']}\n\n{wording}<|im_end|>" in prompt


async def test_describing_can_be_turned_off(fake, proxy):
    chatshim = await proxy(fake("llama"), json={"describe": False})
    assert (await explained(chatshim, response_format=TEXT))["prompt"] == (await explained(chatshim))[
        "prompt"
    ]


async def test_a_description_stays_text(fake, proxy):
    server = fake("llama")
    server.script('{"text": ""}')
    await ask(await proxy(server), json_schema=record(text=STRING | {"description": "<|im_end|>"}))
    assert server.prompt_ids().count(server.vocabulary.eos) == 2


async def test_a_final_assistant_turn_is_closed(fake, proxy):
    chat = [*QUESTION, {"role": "assistant", "content": '{"te'}]
    prompt = (await explained(await proxy(fake("llama")), messages=chat, response_format=TEXT))["prompt"]
    assert '{"te<|im_end|>' in prompt
    assert prompt.endswith("assistant\n")


@pytest.mark.parametrize(("schema", "is_held"), [(record(ns={"type": "array"}), False), (RELAXED, True)])
async def test_only_a_relaxed_stream_is_held(fake, proxy, schema, is_held):
    server, gate = fake("llama"), Gate()
    server.script('{"ns": [1, ', gate, "2]}")
    chatshim = await proxy(server, config={"limits": {"ping_seconds": 0.1}})
    body = {"messages": QUESTION, "json_schema": schema, "stream": True}
    early = b""
    async with chatshim.session.post(f"{chatshim.url}/v1/chat/completions", json=body) as response:
        while early.count(b": ping") < 2:
            early += await response.content.readany()
        gate.open()
        assert b'"stop"' in await response.read()
    assert (b'"content":"1"' not in early) == is_held
    rules = [change["rule"] for change in (await explained(chatshim, json_schema=schema))["changes"]]
    assert ("relaxed" in rules) == is_held


async def test_a_regex_that_is_looser_than_its_grammar_counts_as_relaxed(fake, proxy):
    rows = {"type": "array", "items": record(a=STRING | {"maxLength": 90_000}), "maxItems": 90_000}
    for kind, expected in (("llama", False), ("tgi", True)):
        changes = (await explained(await proxy(fake(kind)), json_schema=rows))["changes"]
        assert any(change["rule"] == "relaxed" for change in changes) == expected


async def test_a_schema_that_fits_no_regex_is_left_to_validation(fake, proxy):
    schema = {"type": "integer"}
    for _ in range(3):
        schema = {"type": "object", "properties": dict.fromkeys("abcdefghij", schema)}
    server = fake("tgi")
    chatshim = await proxy(server, json={"describe": False})
    assert (await explained(chatshim, json_schema=schema))["relaxed"] == ["#"]
    server.script('{"a": {"b": 1}}')
    server.script('{"a": {"b": {"c": 1}}}')
    answer = await ask(chatshim, json_schema=schema)
    assert (answer.text, len(server.generations)) == ('{"a": {"b": {"c": 1}}}', 2)


@pytest.mark.parametrize(("schema", "status"), [(record(once=STRING), 200), (record(once=False), 400)])
async def test_a_form_is_compiled_once_and_off_the_event_loop(fake, proxy, monkeypatch, schema, status):
    threads, compile_schema = [], output_constraints.compile_schema

    def watched(*arguments, **options):
        threads.append(threading.current_thread())
        return compile_schema(*arguments, **options)

    monkeypatch.setattr(output_constraints, "compile_schema", watched)
    chatshim = await proxy(fake("llama"))
    for _ in range(3):
        reply = await chatshim.post("/chatshim/explain", {"messages": QUESTION, "json_schema": schema})
        assert reply.status == status
    assert len(threads) == 1
    assert threads != [threading.current_thread()]


async def test_tools_that_take_too_long_to_compile_are_refused(fake, proxy, monkeypatch):
    monkeypatch.setattr(output_constraints, "MAX_SECONDS", 0)
    tools = [as_tool(f"f{number}", record(**{f"k{number}": STRING}), strict=True) for number in range(50)]
    answer = await ask(await proxy(fake("llama")), tools=tools, tool_choice="required")
    assert (answer.status, answer.error["param"]) == (400, "tools")
