"""A real model with no tool template, on servers with no tool flags."""

import asyncio
import os

import pytest

from tests.parsers.answers import as_tool, ask, named, record

pytestmark = pytest.mark.parametrize("real_server", ["llama", "vllm"], indirect=True)

TRIES = int(os.environ.get("CHATSHIM_TEST_CALLS", "8"))
PORTS = ["Brest", "Cork"]
TIDE = as_tool("tide", record(port={"enum": PORTS}), description="The next high tide")
MOON = as_tool("moon", record(), description="The phase of the moon")
VALID = [("moon", {}), *(("tide", {"port": port}) for port in PORTS)]


async def test_a_required_call_is_valid_or_cut_every_time(real_server, proxy):
    chatshim = await proxy(real_server, json={"retries": 0})
    body = {"tools": [TIDE, MOON], "tool_choice": "required", "temperature": 1, "max_tokens": 36}
    turns = asyncio.Semaphore(8)

    async def call(seed):
        async with turns:
            return await ask(
                chatshim, **body, seed=seed, stream=seed % 2 == 0, parallel_tool_calls=seed % 10 == 0
            )

    answers = await asyncio.gather(*map(call, range(TRIES)))
    complete = [answer for answer in answers if answer.finish != "length"]
    assert len(complete) > TRIES / 2
    for answer in complete:
        assert (answer.finish, answer.text) == ("tool_calls", ""), answer
        assert all(call in VALID for call in answer.calls), answer


async def test_a_loop_of_call_result_and_answer_completes(real_server, proxy):
    sdk = (await proxy(real_server)).openai.chat.completions
    chat = [{"role": "user", "content": "When is high tide at Brest?"}]
    body = {"model": "m", "tools": [TIDE], "temperature": 0, "max_tokens": 60}
    async with sdk.stream(messages=chat, tool_choice=named("tide"), **body) as stream:
        message = (await stream.get_final_completion()).choices[0].message
    (call,) = message.tool_calls
    chat += [message, {"role": "tool", "tool_call_id": call.id, "content": "High tide is at 14:05."}]
    (choice,) = (await sdk.create(messages=chat, tool_choice="none", **body)).choices
    assert "14:05" in choice.message.content
    assert not choice.message.tool_calls
