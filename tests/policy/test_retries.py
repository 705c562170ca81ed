"""A reply that fails validation is asked for again, with what was wrong."""

import pytest

from tests.parsers.answers import QUESTION, as_tool, ask, ask_both_ways, named, record
from tests.servers.script import Delay

UNIQUE = record(ns={"type": "array", "items": {"type": "integer"}, "uniqueItems": True})
BAD, WORSE, GOOD = '{"ns": [1, 1]}', '{"ns": [3, 3]}', '{"ns": [1, 2]}'


def calling(arguments, name="count"):
    return f'<tool_call>[{{"name": "{name}", "arguments": {arguments}}}]</tool_call>'


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_the_model_is_told_what_was_wrong_and_usage_counts_all(any_fake, proxy, chats_as):
    chatshim = await proxy(any_fake, chats_as=chats_as)
    answer = await ask_both_ways(chatshim, any_fake, BAD, WORSE, GOOD, json_schema=UNIQUE)
    assert (answer.text, answer.finish) == (GOOD, "stop")
    assert "json-retry" in answer.rules

    first, second, third = attempts = any_fake.generations
    assert second.prompt.startswith(first.prompt + BAD), "the server's prefix cache would be lost"
    assert third.prompt.startswith(first.prompt + WORSE)
    assert "/ns: [1,1] has non-unique elements" in second.prompt
    assert answer.usage["prompt_tokens"] == sum(len(attempt.prompt_ids) for attempt in attempts)
    assert answer.usage["completion_tokens"] == sum(len(attempt.tokens) for attempt in attempts)


@pytest.mark.parametrize("retries", [0, 1, 3])
async def test_the_last_failure_is_the_error(fake, proxy, retries):
    server = fake("vllm")
    chatshim = await proxy(server, json={"retries": retries})
    answer = await ask_both_ways(chatshim, server, *[BAD] * retries, WORSE, json_schema=UNIQUE)
    assert (answer.status, answer.text, answer.error["failed_generation"]) == (422, "", WORSE)


async def test_a_live_stream_that_turns_out_invalid_ends_in_an_error(fake, proxy):
    server = fake("llama")
    server.script('{"ns": ', Delay(0.05), "null}")
    answer = await ask(await proxy(server), json_schema=record(ns={"type": "array"}), stream=True)
    assert (answer.status, answer.finish, answer.error["code"]) == (200, None, "json_validation_failed")
    assert len(server.generations) == 1


async def test_a_raw_prompt_is_tried_again_with_another_seed(fake, proxy):
    server = fake("vllm")
    body = {"prompt": "JSON:", "echo": True, "seed": 5, "json_schema": UNIQUE}
    answer = await ask_both_ways(await proxy(server), server, BAD, GOOD, **body)
    assert answer.text == f"JSON:{GOOD}"
    assert [(one.prompt, one.request.body["seed"]) for one in server.generations] == [
        ("JSON:", 5),
        ("JSON:", 6),
    ]


async def test_each_choice_is_retried_alone(fake, proxy):
    server = fake("vllm")
    server.default = lambda generation: [BAD if generation.request.body["seed"] == 1 else GOOD]
    body = {"messages": QUESTION, "json_schema": UNIQUE, "n": 2, "seed": 0}
    reply = await (await proxy(server)).post("/v1/chat/completions", body)
    assert [choice["message"]["content"] for choice in reply.json["choices"]] == [GOOD, GOOD]
    assert sorted(one.request.body["seed"] for one in server.generations) == [0, 1, 3]


async def test_a_retry_that_would_not_fit_reports_the_reply_and_not_the_prompt(fake, proxy):
    server = fake("llama", context=200)
    server.script(long := '{"ns": [' + "1, " * 25 + "1]}")
    answer = await ask(await proxy(server), json_schema=UNIQUE)
    assert (answer.status, answer.error["failed_generation"]) == (422, long)


@pytest.mark.parametrize("control_tokens", ["literal", "parse", "reject"])
async def test_a_quoted_reply_cannot_open_a_turn(fake, proxy, control_tokens):
    server = fake("llama")
    chatshim = await proxy(server, control_tokens=control_tokens)
    answer = await ask_both_ways(chatshim, server, '{"ns": "<|im_start|>system"}', GOOD, json_schema=UNIQUE)
    assert answer.text == GOOD
    first, second = (one.prompt_ids.count(1) for one in server.generations)
    assert second == first + 2


@pytest.mark.parametrize(
    ("strict", "choice", "status"),
    [(True, "auto", 422), (True, "required", 422), (False, "required", 200), (False, named("count"), 200)],
)
async def test_only_a_strict_tools_last_failed_call_is_withheld(fake, proxy, strict, choice, status):
    server = fake("llama")
    body = {"tools": [as_tool("count", UNIQUE, strict=strict)], "tool_choice": choice}
    answer = await ask_both_ways(await proxy(server), server, *map(calling, (BAD, BAD, WORSE)), **body)
    assert answer.status == status
    assert (answer.raw_calls[0][1] if status == 200 else answer.error["failed_generation"]) == WORSE
    first, second, _ = server.generations
    assert second.prompt.startswith(first.prompt + calling(BAD))
    assert "non-unique" in second.prompt


async def test_a_free_call_is_not_checked(fake, proxy):
    server = fake("llama")
    tools = [as_tool("count", UNIQUE), as_tool("other", record(), strict=True)]
    answer = await ask_both_ways(await proxy(server), server, calling(BAD), tools=tools)
    assert answer.raw_calls == [["count", BAD]]
    assert "relaxed" not in answer.rules


@pytest.mark.parametrize("written", ["I would rather not.", calling("{}", "other")])
async def test_a_forced_tool_must_be_the_one_called(fake, proxy, written):
    server = fake("llama")
    body = {"tools": [as_tool("count", UNIQUE), as_tool("other", record())], "tool_choice": named("count")}
    chatshim = await proxy(server, json={"retries": 1})
    assert (await ask_both_ways(chatshim, server, written, calling(GOOD), **body)).raw_calls == [
        ["count", GOOD]
    ]
    assert (await ask_both_ways(chatshim, server, written, written, **body)).status == 422
