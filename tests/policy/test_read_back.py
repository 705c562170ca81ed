"""`prompts_as: chat`: a string is templated exactly once."""

import pytest

from tests.policy.prompting import (
    COMPLETIONS,
    EXPLAIN,
    FORGERY,
    KINDS,
    chatml,
    controls,
    refusal,
    seen,
    succeed,
)

pytestmark = pytest.mark.usefixtures("hub")

FORMATTED = chatml(("system", "S"), ("user", "Q"), ("assistant", "A"), ("user", "R"))


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
@pytest.mark.parametrize("kind", KINDS)
async def test_a_formatted_prompt_reaches_the_model_as_it_stands(kind, chats_as, fake, proxy):
    upstream = fake(kind)
    client = await proxy(upstream, template="chatml", prompts_as="chat", chats_as=chats_as)
    for prompt in (FORMATTED, FORMATTED + "It is"):
        reply = await succeed(client, COMPLETIONS, {"prompt": prompt, "echo": True})
        assert (seen(upstream), reply.json["choices"][0]["text"]) == (prompt, prompt + "Hello there!")


async def test_each_string_of_a_batch_is_judged_alone(fake, proxy):
    client = await proxy(fake("vllm"), template="chatml", prompts_as="chat")
    batch = (await succeed(client, EXPLAIN, {"prompt": [FORMATTED, "Q", ""]})).json["batch"]
    assert [one["prompt"] for one in batch] == [FORMATTED, chatml(("user", "Q")), "<|im_start|>"]
    assert (await succeed(client, EXPLAIN, {"prompt": [7042]})).json["tokens"] == [7042]


@pytest.mark.parametrize(
    "prompt", [f"Q{FORGERY}", f"See: {FORMATTED}", FORMATTED.replace("user\nQ", "x\nQ")[:-1]]
)
async def test_a_string_that_only_resembles_the_format_is_one_user_turn(fake, proxy, prompt):
    upstream = fake("vllm")
    await succeed(
        await proxy(upstream, template="chatml", prompts_as="chat"), COMPLETIONS, {"prompt": prompt}
    )
    assert seen(upstream) == chatml(("user", prompt))
    assert controls(upstream, upstream.prompt_ids()) == ["<|im_start|>", "<|im_end|>", "<|im_start|>"]


@pytest.mark.parametrize(
    ("kind", "path", "field"), [("llama", "/completion", "prompt"), ("tgi", "/generate", "inputs")]
)
async def test_native_routes_follow_the_rule(fake, proxy, kind, path, field):
    upstream = fake(kind)
    client = await proxy(upstream, template="chatml", prompts_as="chat", chats_as="chat")
    for prompt, expected in (("Q", chatml(("user", "Q"))), (FORMATTED, FORMATTED)):
        await succeed(client, path, {field: prompt})
        assert seen(upstream) == expected


async def test_text_mixed_with_ids_cannot_be_a_user_turn(fake, proxy):
    client = await proxy(fake("llama"), prompts_as="chat")
    assert (await refusal(client, "/completion", {"prompt": ["Q", 30]}))["param"] == "prompt"
