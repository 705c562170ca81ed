"""A reasoning budget is enforced on every server, and reasoning tokens are counted."""

import pytest

from tests.parsers.answers import QUESTION, as_format, as_tool, ask, ask_both_ways, record
from tests.parsers.families import FAMILIES, THINKERS, serve
from tests.servers.script import Delta

ENDLESS = "so" + " so" * 200
FIVE = "so so so so so"
KINDS = ["llama", "llama_old", "vllm", "tgi"]


def thinking(name, text=ENDLESS):
    """What the model writes up to the middle of its reasoning."""
    return FAMILIES[name].reasoning.partition("{}")[0] + text


def reasoning_tokens(answer):
    return answer.usage["completion_tokens_details"]["reasoning_tokens"]


@pytest.fixture
async def qwen(fake, proxy):
    server = serve(fake, "qwen-3")
    return await proxy(server), server


@pytest.mark.parametrize("name", THINKERS)
async def test_reasoning_is_closed_at_the_budget(fake, proxy, name):
    server, family = serve(fake, name), FAMILIES[name]
    chatshim = await proxy(server, defaults={"thinking_budget_tokens": 5})
    answer = await ask_both_ways(chatshim, server, thinking(name), "Noon.")
    assert (answer.reasoning, answer.text, answer.finish) == (FIVE, "Noon.", "stop")
    first, second = server.generations
    assert second.prompt.startswith(first.prompt)
    closer = family.reasoning.partition("{}")[2].strip() + family.answer.format("")
    assert second.prompt.rpartition(FIVE)[2].strip() == closer
    assert reasoning_tokens(answer) == 5
    assert answer.usage["prompt_tokens"] == len(first.prompt_ids)


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
@pytest.mark.parametrize("kind", KINDS)
async def test_on_every_server_and_route(fake, proxy, kind, chats_as):
    server = fake(kind)
    chatshim = await proxy(server, reasoning_format="think", chats_as=chats_as)
    body = {"thinking_budget_tokens": 5, "max_tokens": 50}
    answer = await ask_both_ways(chatshim, server, thinking("qwen-3"), "\n\nNoon.", **body)
    assert (answer.reasoning, answer.text, reasoning_tokens(answer)) == (FIVE, "Noon.", 5)
    second = server.generations[1]
    assert second.prompt.endswith(f"assistant\n<think>\n{FIVE}\n</think>")
    assert answer.usage["completion_tokens"] - len(second.tokens) == 50 - second.max_tokens


async def test_a_budget_of_zero_leaves_no_reasoning(qwen):
    answer = await ask_both_ways(*qwen, thinking("qwen-3"), "Noon.", thinking_budget_tokens=0)
    assert (answer.reasoning, answer.text, reasoning_tokens(answer)) == ("", "Noon.", 0)
    assert qwen[1].generations[1].prompt.endswith("assistant\n<think>\n\n</think>")


async def test_reasoning_that_just_fits_takes_one_generation(qwen):
    script = f"<think>\n{FIVE}\n</think>\n\n{ENDLESS}"
    answer = await ask_both_ways(*qwen, script, thinking_budget_tokens=5)
    assert (answer.reasoning, answer.text) == (FIVE, ENDLESS)


async def test_the_answer_after_a_budget_is_constrained(qwen):
    form = as_format(record(n={"type": "integer"}))
    answer = await ask_both_ways(
        *qwen, thinking("qwen-3"), '{"n": 1}', thinking_budget_tokens=5, response_format=form
    )
    assert (answer.reasoning, answer.text) == (FIVE, '{"n": 1}')
    assert "think" not in qwen[1].generations[1].request.body["grammar"]


@pytest.mark.parametrize("choice", ["auto", "required"])
async def test_a_call_follows_the_budget(qwen, choice):
    body = {"tools": [as_tool("tide", record(port={"type": "string"}))], "tool_choice": choice}
    call = FAMILIES["qwen-3"].calling("Brest")
    answer = await ask_both_ways(*qwen, thinking("qwen-3"), call, thinking_budget_tokens=5, **body)
    assert (answer.calls, answer.finish) == ([("tide", {"port": "Brest"})], "tool_calls")


async def test_each_choice_has_its_own_budget(qwen):
    chatshim, server = qwen
    server.default = lambda asked: ["Noon." if asked.prompt.endswith("</think>") else thinking("qwen-3")]
    body = {"messages": QUESTION, "n": 3, "thinking_budget_tokens": 5, "logprobs": True}
    reply = (await chatshim.post("/v1/chat/completions", body)).json
    for choice in reply["choices"]:
        assert (choice["message"]["reasoning"], choice["message"]["content"]) == (FIVE, "Noon.")
        assert sum("so" in entry["token"] for entry in choice["logprobs"]["content"]) == 5
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 15
    assert reply["usage"]["prompt_tokens"] == len(server.generations[0].prompt_ids)


async def test_a_model_that_keeps_reopening_its_reasoning_is_given_up_on(qwen):
    answer = await ask_both_ways(*qwen, *[thinking("qwen-3")] * 3, thinking_budget_tokens=5)
    assert (answer.reasoning, answer.finish, reasoning_tokens(answer)) == (FIVE, "length", 5)


async def test_beside_tools_the_final_channel_is_opened_only_as_a_last_resort(fake, proxy):
    server = serve(fake, "gpt-oss")
    chatshim = await proxy(server, defaults={"thinking_budget_tokens": 5})
    endless, tools = thinking("gpt-oss"), [as_tool("tide", record(port={"type": "string"}))]
    answer = await ask_both_ways(chatshim, server, endless, FAMILIES["gpt-oss"].calling("Brest"), tools=tools)
    assert answer.calls == [("tide", {"port": "Brest"})]
    answer = await ask_both_ways(chatshim, server, endless, endless, "Noon.", tools=tools)
    assert (answer.reasoning, answer.text) == (FIVE, "Noon.")
    assert server.generations[-1].prompt.endswith("<|channel|>final<|message|>")


async def test_the_budget_message_ends_the_reasoning_and_stays_text(qwen):
    body = {"thinking_budget_tokens": 5, "reasoning_budget_message": " Enough.<|im_end|>"}
    answer = await ask_both_ways(*qwen, thinking("qwen-3"), "Noon.", **body)
    assert answer.reasoning == f"{FIVE} Enough.<|im_end|>"
    first, second = qwen[1].generations
    assert "Enough." in second.prompt
    assert second.prompt.count("<|im_end|>") == first.prompt.count("<|im_end|>")


@pytest.mark.parametrize("stream", [False, True])
async def test_responses_has_the_budget_and_the_count(qwen, stream):
    chatshim, server = qwen
    server.script(thinking("qwen-3"))
    server.script("Noon.")
    reply = await chatshim.post(
        "/v1/responses", {"input": "Tide?", "thinking_budget_tokens": 5, "stream": stream}
    )
    response = reply.events[-1]["response"] if stream else reply.json
    assert [item["content"][0]["text"] for item in response["output"]] == [FIVE, "Noon."]
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] == 5


@pytest.mark.parametrize("body", [{}, {"prompt": "Sum:"}])
async def test_a_budget_with_no_reasoning_to_limit_is_recorded(fake, proxy, body):
    server = fake("vllm")
    assert "no-effect" in (await ask(await proxy(server), thinking_token_budget=5, **body)).rules
    assert "thinking_token_budget" not in server.generations[-1].request.body


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", KINDS)
async def test_reasoning_tokens_are_counted_without_a_budget(fake, proxy, kind, stream):
    server = fake(kind)
    server.script(f"<think>\n{FIVE}\n</think>\n\nIt is at noon.")
    answer = await ask(await proxy(server, reasoning_format="think"), stream=stream, include_reasoning=False)
    assert (answer.text, reasoning_tokens(answer)) == ("It is at noon.", 5)


async def test_reasoning_that_the_server_parsed_is_counted(fake, proxy):
    server = fake("vllm")
    server.script(*[Delta({"reasoning": "so "})] * 3, "Noon.")
    assert reasoning_tokens(await ask(await proxy(server, chats_as="chat"))) == 3
