"""The variables that a server gives its template are found from the prompts that it renders."""

import pytest

from tests.servers.script import Answer

TEMPLATE = (
    "{% if persona %}You are {{ persona }}.\n{% endif %}"
    "{% if style == 'terse' %}Be terse.\n{% endif %}"
    "{% if words %}Use {{ words }} words at most.\n{% endif %}"
    "{% if limits %}Count to {{ limits.count }}.\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if keep_thoughts and m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{% if loop.last and m.reasoning_content %}{{ m.reasoning_content }}{% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
MESSAGES = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello", "reasoning_content": "A greeting."},
    {"role": "user", "content": "Bye"},
]


async def prompt_with(proxy, fake, **variables):
    client = await proxy(fake("vllm", template=TEMPLATE, default_variables=variables))
    return (await client.post("/chatshim/explain", {"model": "m", "messages": MESSAGES})).json["prompt"]


@pytest.mark.parametrize(
    ("variables", "start"),
    [
        ({}, "<|im_start|>user"),
        ({"persona": "Ann, a pilot"}, "You are Ann, a pilot.\n<|im_start|>"),
        ({"style": "terse", "words": 40}, "Be terse.\nUse 40 words at most.\n<|im_start|>"),
    ],
)
async def test_texts_words_and_numbers(proxy, fake, variables, start):
    assert (await prompt_with(proxy, fake, **variables)).startswith(start)


async def test_a_switch_that_acts_only_on_earlier_reasoning(proxy, fake):
    assert "A greeting." not in await prompt_with(proxy, fake)
    assert "<think>A greeting.</think>" in await prompt_with(proxy, fake, keep_thoughts=True)


async def test_thinking_stays_off_beside_a_variable_that_cannot_be_found(proxy, fake):
    prompt = await prompt_with(proxy, fake, enable_thinking=False, limits={"count": 3})
    assert prompt.endswith("<think></think>")


async def test_a_server_that_fails_on_the_sample_with_tools_still_serves(proxy, fake):
    server = fake("vllm", template=TEMPLATE, default_variables={"persona": "Ann"})
    tokenize = server.routes["/tokenize"]
    server.routes["/tokenize"] = lambda request: Answer(500) if "tools" in request.body else tokenize(request)
    reply = await (await proxy(server)).post("/chatshim/explain", {"model": "m", "messages": MESSAGES})
    assert reply.json["prompt"].startswith("You are Ann.")
