"""What vLLM's chat route does, and its completions route does not, works through chatshim."""

import json

import pytest

from tests.parsers.answers import QUESTION, as_format, ask, record
from tests.servers.proxy import Client

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize("limit", [95, 32_000])
@pytest.mark.parametrize("chats_as", ["completion", "chat"])
@pytest.mark.parametrize("version", ["0.32.0", "0.31.1"])
async def test_limit_above_the_room(proxy, fake, version, chats_as, limit):
    server = fake("vllm", version=version, context=100)
    server.default = [" on" * 200]
    answer = await ask(await proxy(server, chats_as=chats_as), max_tokens=limit)
    assert (answer.finish, answer.usage["total_tokens"]) == ("length", 100)


@pytest.mark.parametrize(
    ("body", "tokens"), [({}, 7), ({"max_tokens": 20}, 20), ({"prompt": "a", "max_tokens": -1}, 99)]
)
async def test_a_chat_takes_the_generation_configs_limit(proxy, fake, body, tokens):
    server = fake("vllm", max_new_tokens=7, context=100)
    server.default = [" on" * 200]
    assert (await ask(await proxy(server), **body)).usage["completion_tokens"] == tokens


async def test_several_beams_are_refused(proxy, fake):
    answer = await ask(await proxy(fake("vllm")), use_beam_search=True, n=2)
    assert (answer.status, answer.error["param"]) == (400, "use_beam_search")


@pytest.mark.parametrize("stream", [False, True])
async def test_echo_repeats_the_turn_that_is_continued(proxy, any_fake, stream):
    chatshim = await proxy(any_fake)
    any_fake.default = [" noon."]
    prefill = [*QUESTION, {"role": "assistant", "content": "At"}]
    assert (await ask(chatshim, messages=prefill, echo=True, logprobs=True, stream=stream)).text == "At noon."
    assert (await ask(chatshim, echo=True, stream=stream)).text == " noon."


async def test_ignore_eos_adds_nothing_to_a_document(proxy, vllm):
    form = as_format(record(ok={"type": "boolean"}))
    answer = await ask(await proxy(vllm), response_format=form, ignore_eos=True, max_tokens=40, temperature=0)
    assert (answer.finish, list(json.loads(answer.text))) == ("stop", ["ok"])
    assert "no-effect" in answer.rules


async def test_a_limit_above_the_context_is_accepted(proxy, vllm):
    assert (await ask(await proxy(vllm), max_tokens=1_000_000, logit_bias={"2": 100})).finish == "stop"


async def test_the_prompt_is_described_as_by_the_server(proxy, vllm):
    body = {"messages": QUESTION, "max_tokens": 1, "return_token_ids": True, "return_prompt_text": True}
    body["prompt_logprobs"] = 0
    async with Client(vllm.url) as alone:
        expected = (await alone.post(CHAT, body)).json
    reply = (await (await proxy(vllm)).post(CHAT, body)).json
    assert (reply["prompt_text"], reply["prompt_token_ids"]) == (
        expected["prompt_text"],
        expected["prompt_token_ids"],
    )
    assert len(reply["prompt_logprobs"]) == len(expected["prompt_logprobs"])
