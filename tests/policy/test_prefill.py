"""When a final assistant turn is continued."""

import pytest

from tests.policy.prompting import (
    CHAT,
    PLAIN,
    assistant,
    content,
    exchange,
    refusal,
    seen,
    succeed,
    user,
)

pytestmark = pytest.mark.usefixtures("hub")

MESSAGES = [user("Q"), assistant("It is ")]
OPEN = "user: Q<|im_end|>assistant: It is "


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({}, OPEN),
        ({"continue_final_message": True, "add_generation_prompt": False}, OPEN),
        ({"continue_final_message": False}, f"{OPEN}<|im_end|>assistant:"),
        ({"add_generation_prompt": True}, f"{OPEN}<|im_end|>assistant:"),
        ({"continue_final_message": False, "add_generation_prompt": False}, f"{OPEN}<|im_end|>"),
        ({"messages": [user("Q")], "add_generation_prompt": False}, "user: Q<|im_end|>"),
        ({"messages": [user("Q"), assistant("")]}, "user: Q<|im_end|>assistant:"),
    ],
)
async def test_the_request_says_how_the_prompt_ends(fake, proxy, fields, prompt):
    upstream = fake("vllm", template=PLAIN)
    await succeed(await proxy(upstream), CHAT, {"messages": MESSAGES} | fields)
    assert seen(upstream) == prompt


async def test_a_constraint_closes_the_turn(fake, proxy):
    upstream = fake("vllm", template=PLAIN)
    client = await proxy(upstream, json={"describe": False})
    await succeed(client, CHAT, {"messages": MESSAGES})
    upstream.script("{}")
    await succeed(client, CHAT, {"messages": MESSAGES, "response_format": {"type": "json_object"}})
    assert seen(upstream) == f"{OPEN}<|im_end|>assistant:"


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": MESSAGES, "add_generation_prompt": True},
        {"messages": [user("Q")]},
        {"messages": [user("Q"), exchange()[0]]},
    ],
)
async def test_a_continuation_that_cannot_be_is_refused(fake, proxy, fields):
    error = await refusal(await proxy(fake("vllm")), CHAT, {"continue_final_message": True} | fields)
    assert error["param"] == "continue_final_message"


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_a_model_that_ends_at_once_gets_one_new_turn(any_fake, proxy, chats_as):
    client = await proxy(any_fake, template="chatml", chats_as=chats_as)
    await succeed(client, CHAT, {"messages": [user("Q")]})
    before, any_fake.default = len(any_fake.generations), []
    assert content(await succeed(client, CHAT, {"messages": MESSAGES})) == ""
    assert len(any_fake.generations) == before + 2

    any_fake.script()
    any_fake.script("Anew")
    events = (await succeed(client, CHAT, {"messages": MESSAGES, "stream": True})).events
    choices = [choice for event in events for choice in event["choices"]]
    assert "".join(choice["delta"].get("content") or "" for choice in choices) == "Anew"
    assert [choice["finish_reason"] for choice in choices if choice["finish_reason"]] == ["stop"]
    assert seen(any_fake).endswith("<|im_end|>\n<|im_start|>assistant\n")
