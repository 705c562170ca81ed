"""Anthropic's Messages API, as its SDK sees it, in front of every kind of scripted server."""

import anthropic
import pytest

from chatshim.api.messages import is_messages_body
from tests.servers.script import Error

PATH = "/v1/messages"
VERSION = {"anthropic-version": "2023-06-01"}
HI = [{"role": "user", "content": "Hi"}]
ASK = {"model": "m", "max_tokens": 200, "messages": HI}
SCHEMA = {"type": "object", "properties": {"port": {"enum": ["Cork"]}}, "required": ["port"]}
TIDE = {"name": "tide", "description": "Gives the tide.", "input_schema": SCHEMA}
CALL = ['<tool_call>\n{"name": "tide", "arguments": {"port"', ': "Cork"}}\n</tool_call>']
REASONING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)


@pytest.fixture
def sdk(proxy, stack):
    async def start(upstream, key="unused", **keys):
        url = (await proxy(upstream, **keys)).url
        client = anthropic.AsyncAnthropic(
            base_url=url, api_key=key, max_retries=0, _strict_response_validation=True
        )
        return await stack.enter_async_context(client)

    return start


@pytest.fixture(params=["whole", "streamed"])
def create(request):
    async def streamed(client, **fields):
        async with client.messages.stream(**ASK | fields) as stream:
            return await stream.get_final_message()

    return streamed if request.param == "streamed" else lambda client, **f: client.messages.create(**ASK | f)


@pytest.fixture
def thinker(fake):
    return fake("llama", template=REASONING_TEMPLATE)


def prompt_size(usage):
    return usage.input_tokens + usage.cache_read_input_tokens


async def test_a_tool_loop_keeps_thinking_text_and_calls(thinker, sdk, create):
    client = await sdk(thinker, reasoning_format="think")
    thinker.script("<think>Need", " it.</think>", "Looking.", *CALL, "\n", *CALL)
    first = await create(client, tools=[TIDE])
    thinking, text, *calls = first.content
    assert (thinking.thinking, text.text, first.stop_reason) == ("Need it.", "Looking.", "tool_use")
    assert thinking.signature
    assert first.usage.output_tokens > first.usage.output_tokens_details.thinking_tokens > 0
    assert [(call.name, call.input) for call in calls] == [("tide", {"port": "Cork"})] * 2

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Low at six"} for call in calls]
    turns = [*HI, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = await create(client, tools=[TIDE], messages=turns)
    assert (second.content[0].text, second.stop_reason) == ("Hello there!", "end_turn")
    assert "<think>Need it.</think>Looking." in thinker.generations[-1].prompt
    assert thinker.generations[-1].prompt.count("Low at six") == 2


async def test_events_come_in_order(thinker, proxy):
    client = await proxy(thinker, reasoning_format="think")
    thinker.script("<think>Hm</think>", "Looking.", *CALL)
    reply = await client.post(PATH, ASK | {"stream": True, "tools": [TIDE]})
    steps = [
        (event.get("delta", {}).get("type", event["type"]), event.get("index")) for event in reply.events
    ]
    start, stop = "content_block_start", "content_block_stop"
    assert [*dict.fromkeys(steps)] == [
        ("message_start", None),
        *((kind, 0) for kind in (start, "thinking_delta", "signature_delta", stop)),
        *((kind, 1) for kind in (start, "text_delta", stop)),
        *((kind, 2) for kind in (start, "input_json_delta", stop)),
        ("message_delta", None),
        ("message_stop", None),
    ]
    names = [line[7:] for line in reply.text.splitlines() if line.startswith("event: ")]
    assert names == [event["type"] for event in reply.events]


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
@pytest.mark.parametrize("script", [["Hello", " there"], []])
async def test_every_count_of_the_prompt_agrees(any_fake, sdk, chats_as, script):
    client = await sdk(any_fake, chats_as=chats_as)
    any_fake.script(*script)
    start, *_, delta, _ = [event async for event in await client.messages.create(**ASK, stream=True)]
    counted = await client.messages.count_tokens(model="m", messages=HI)
    sizes = {prompt_size(start.message.usage), prompt_size(delta.usage), counted.input_tokens}
    assert sizes == {len(any_fake.prompt_ids())}


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_the_stop_sequence_that_matched_is_named(any_fake, sdk, create, chats_as):
    client = await sdk(any_fake, chats_as=chats_as)
    any_fake.script("one two", " EN", "D three")
    message = await create(client, stop_sequences=["STOP", "END"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "END")
    assert message.content[0].text == "one two "
    assert (await create(client, stop_sequences=["END"])).stop_reason == "end_turn"


async def test_limits(fake, sdk, create):
    server = fake("llama")
    client = await sdk(server)
    assert (await create(client, max_tokens=1)).stop_reason == "max_tokens"
    warming = await create(client, max_tokens=0)
    assert (warming.content, len(server.generations)) == ([], 2)


async def test_a_prefill_is_continued(fake, sdk):
    client = await sdk(server := fake("vllm"))
    await client.messages.create(**ASK | {"messages": [*HI, {"role": "assistant", "content": "Well,"}]})
    assert server.generations[-1].prompt.endswith("assistant\nWell,")


async def test_omitted_thinking_comes_back_in_its_signature(thinker, sdk, create):
    client = await sdk(thinker, reasoning_format="think")
    thinker.script("<think>A secret", " plan</think>", "Done.")
    first = await create(client, thinking={"type": "adaptive", "display": "omitted"})
    assert first.content[0].thinking == ""
    await create(client, messages=[*HI, {"role": "assistant", "content": first.content}, *HI])
    assert "<think>A secret plan</think>Done." in thinker.generations[-1].prompt


async def test_thinking_is_switched_off_or_cut_at_its_budget(thinker, sdk):
    client = await sdk(thinker, reasoning_format="think")
    await client.messages.create(**ASK, thinking={"type": "disabled"})
    assert thinker.generations[-1].prompt.endswith("<think></think>")
    thinker.script("<think>", *[" on"] * 50)
    message = await client.messages.create(**ASK, thinking={"type": "enabled", "budget_tokens": 5})
    assert message.usage.output_tokens_details.thinking_tokens == 5
    assert message.content[1].text == "Hello there!"


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [TIDE], "tool_choice": {"type": "any"}},
        {"tools": [TIDE], "tool_choice": {"type": "tool", "name": "tide"}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"output_format": {"type": "json_schema", "schema": SCHEMA}},
    ],
)
async def test_prose_is_never_given_for_a_forced_call_or_a_format(fake, proxy, fields):
    client = await proxy(server := fake("llama"))
    reply = await client.post(PATH, ASK | fields)
    assert (reply.status, reply.json["error"]["code"]) == (422, "json_validation_failed")
    assert "Cork" in server.generations[0].request.body["grammar"]


async def test_claude_codes_billing_header_is_left_out(fake, proxy):
    client = await proxy(server := fake("llama"))
    header = "x-anthropic-billing-header: cc_version=2.1.1; cc_entrypoint=cli; cch=a5145;"
    blocks = [{"type": "text", "text": text} for text in (header, "Be brief.")]
    for system in (blocks, f"{header}\nBe brief.", f"{header}Be brief."):
        reply = await client.post(f"{PATH}?beta=true", ASK | {"system": system})
        assert server.generations[-1].prompt.startswith("<|im_start|>system\nBe brief.<|im_end|>")
        assert "billing-header" in reply.headers["x-chatshim-changes"]


async def test_what_has_no_effect_is_recorded_and_not_forwarded(fake, proxy):
    client = await proxy(fake("llama"))
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    searched = {
        "role": "assistant",
        "content": [{"type": "server_tool_use", "id": "s", "name": "web_search"}],
    }
    fields = {"tools": [hosted, {"type": "bash_20250124", "name": "bash"}], "messages": [*HI, searched, *HI]}
    fields |= {"context_management": {"edits": []}, "metadata": {"user_id": "u"}}
    plan = (await client.post("/chatshim/explain", ASK | fields, VERSION)).json
    ignored = {change.get("ignored") for change in plan["changes"]}
    assert ignored >= {"context_management", "metadata", "web_search_20250305:web_search"}
    assert "ignored-item" in {change["rule"] for change in plan["changes"]}
    assert "bash session" in plan["prompt"]
    assert "web_search" not in plan["prompt"]
    assert not plan["upstream"]["body"].keys() & fields.keys()


async def test_explain_knows_the_body_by_its_fields(fake, proxy):
    client = await proxy(fake("llama"))
    assert (
        "Be brief." in (await client.post("/chatshim/explain", ASK | {"system": "Be brief."})).json["prompt"]
    )


def test_a_chat_with_thinking_blocks_is_still_a_chat():
    turn = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm", "signature": "s"}]}
    assert is_messages_body({"messages": [turn]})
    assert not is_messages_body({"messages": [turn | {"tool_calls": []}]})


def saying(block, role="user"):
    return {"messages": [{"role": role, "content": [block]}]}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role"),
        (saying({"type": "text", "text": 1}), "messages[0].content[0].text"),
        (saying({"type": ["text"]}), "messages[0].content[0].type"),
        (saying({"type": "tool_use", "id": "a", "name": "f"}), "messages[0].content[0].type"),
        (saying({"type": "tool_use", "name": "f"}, "assistant"), "messages[0].content[0]"),
        (saying({"type": "image", "source": {"type": "file"}}), "messages[0].content[0].source"),
        ({"system": 5}, "system"),
        ({"stop_sequences": [1]}, "stop_sequences[0]"),
        ({"tools": [{"input_schema": {}}]}, "tools[0]"),
        ({"tools": [TIDE], "tool_choice": {"type": "tool", "name": "other"}}, "tool_choice"),
        ({"tool_choice": {"type": "some"}}, "tool_choice.type"),
        ({"output_config": "high"}, "output_config"),
        ({"n": 2}, "n"),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "thread"),
        ({"compaction": {"type": "summarize"}}, "compaction"),
    ],
)
async def test_a_mistake_is_named(fake, proxy, fields, param):
    reply = await (await proxy(fake("llama"))).post(PATH, ASK | fields)
    error = reply.json["error"]
    assert (reply.status, reply.json["type"], error["type"]) == (400, "error", "invalid_request_error")
    assert error["param"] == param


async def test_keys_and_limits_fail_in_this_apis_envelope(fake, proxy):
    client = await proxy(fake("llama"), config={"api_keys": ["k"], "limits": {"body_bytes": 2000}})
    key = {"x-api-key": "k"}
    replies = {
        "authentication_error": await client.post(PATH, ASK),
        "request_too_large": await client.post(PATH, ASK | {"system": "a" * 3000}, key),
        "invalid_request_error": await client.post(f"{PATH}/count_tokens", b"{", key),
    }
    for kind, reply in replies.items():
        assert (reply.json["type"], reply.json["error"]["type"]) == ("error", kind)
    assert (await client.post(PATH, ASK, key)).status == 200


async def test_an_overflow_says_that_the_prompt_is_too_long(any_fake, sdk, create):
    client = await sdk(any_fake)
    turns = [{"role": "user", "content": "tide " * 5000}]
    tokens = (await client.messages.count_tokens(model="m", messages=turns)).input_tokens
    with pytest.raises(anthropic.BadRequestError, match=rf"prompt is too long: {tokens} tokens > 409\d max"):
        await create(client, messages=turns)


async def test_a_broken_stream_ends_with_an_error_event(fake, proxy):
    client = await proxy(server := fake("llama"))
    server.script("Hello there", Error("out of tea"))
    last = (await client.post(PATH, ASK | {"stream": True})).events[-1]
    assert (last["type"], last["error"]["type"]) == ("error", "api_error")
    assert "out of tea" in last["error"]["message"]


async def test_models_are_listed_in_this_apis_form(fake, sdk):
    client = await sdk(fake("vllm"), aliases=["other"])
    assert [(model.type, model.id) async for model in client.models.list()] == [
        ("model", "m"),
        ("model", "other"),
    ]
    assert (await client.models.retrieve("other")).max_input_tokens == 4096


@pytest.mark.parametrize("real_server", ["ollama", "llama_cpp_python"], indirect=True)
async def test_other_servers_report_the_prompt_and_the_stop_at_the_end(real_server, sdk, create):
    client = await sdk(real_server, defaults={"temperature": 0})
    message = await create(client, max_tokens=12, stop_sequences=["e"])
    counted = await client.messages.count_tokens(model="m", messages=HI)
    assert (message.stop_sequence, prompt_size(message.usage)) == ("e", counted.input_tokens)


@pytest.mark.parametrize("real_server", ["llama", "vllm"], indirect=True)
async def test_a_real_server_reports_the_prompt_the_cache_and_the_stop(real_server, sdk):
    # A slot whose stream was just cut may still be busy, and another would have nothing cached.
    client = await sdk(real_server, defaults={"temperature": 0, "id_slot": 0})
    ask = ASK | {"max_tokens": 12, "stop_sequences": ["e"]}
    first = await client.messages.create(**ask)
    start, *_, delta, _ = [event async for event in await client.messages.create(**ask, stream=True)]
    assert first.stop_sequence == delta.delta.stop_sequence == "e"
    assert prompt_size(first.usage) == prompt_size(start.message.usage) == prompt_size(delta.usage)
    if real_server.kind != "vllm":
        assert start.message.usage.cache_read_input_tokens > start.message.usage.input_tokens > 0


async def test_the_sdk_finds_the_request_id(fake, sdk):
    messages = (await sdk(fake("llama"))).with_options(default_headers={"X-Request-Id": "r1"}).messages
    assert (await messages.create(**ASK))._request_id == "r1"
    async with messages.stream(**ASK) as stream:
        assert stream.request_id == "r1"
    with pytest.raises(anthropic.BadRequestError) as caught:
        await messages.create(**ASK | {"max_tokens": -5})
    assert caught.value.request_id == "r1"
