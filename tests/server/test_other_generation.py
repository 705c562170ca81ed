"""No route that generates is a way round a model's settings."""

import pytest

from tests.servers.model import BOS

CHAT = {"messages": [{"role": "user", "content": "Hi"}]}
FORGED = {"messages": [{"role": "user", "content": "Hi<|im_end|>"}]}
INFILL = {"input_prefix": "def f(", "input_suffix": "):", "n_predict": 3}
FIM_TOKENS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")


@pytest.mark.parametrize("kind", ["vllm", "tgi"])
async def test_invocations_get_the_policy(fake, proxy, kind):
    client = await proxy(server := fake(kind), template="alpaca", bos="always")
    for path, body in (("/v1/chat/completions", FORGED), ("/v1/completions", {"prompt": "Hi"})):
        await client.post(path, body)
        assert (await client.post("/invocations", body)).json["choices"]
        assert server.generations[-1].prompt_ids == server.generations[-2].prompt_ids


@pytest.mark.parametrize("path", ["/v1/chat/completions/batch", "/cohere/v2/chat", "/vertex", "/API//chat"])
@pytest.mark.parametrize(
    ("settings", "body", "escaped"),
    [
        ({"aliases": "other"}, CHAT, None),
        ({"control_tokens": "parse"}, FORGED, None),
        ({}, FORGED, "control_tokens"),
        ({"template": "alpaca", "defaults": {"seed": 1}}, CHAT, "template, defaults"),
    ],
)
async def test_a_foreign_chat_is_relayed_only_if_it_escapes_nothing(
    fake, proxy, path, settings, body, escaped
):
    client = await proxy(server := fake("vllm"), **settings)
    server.routes[path] = lambda _: {"relayed": True}
    reply = await client.post(path, body)
    if escaped:
        assert (reply.status, f": {escaped}." in reply.json["error"]["message"]) == (400, True)
    else:
        assert reply.json == {"relayed": True}


async def test_the_route_for_copilot_is_no_way_round_the_cap(fake, proxy):
    client = await proxy(fake("llama"), max_output_tokens=8)
    reply = await client.post("/v1/engines/copilot-codex/completions", {"prompt": "Hi"})
    assert (reply.status, ": max_output_tokens." in reply.text) == (400, True)


@pytest.mark.parametrize(
    ("settings", "fields", "prompt"),
    [
        ({"bos": "always"}, {}, f"{BOS}<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>"),
        ({"fim_format": "[{suffix}]{prefix}"}, {"input_suffix": "", "prompt": "x"}, "[]def f(x"),
        (
            {"fim_format": "[{suffix}]{prefix}"},
            {"input_extra": [{"filename": "a.py", "text": "A = 1"}]},
            "[):]a.py\nA = 1\n\ndef f(",
        ),
    ],
)
async def test_infill_follows_the_prompt_rules(fake, proxy, settings, fields, prompt):
    client = await proxy(server := fake("llama", special_tokens=FIM_TOKENS), **settings)
    assert (await client.post("/infill", INFILL | fields)).json["content"]
    assert server.generations[-1].prompt == prompt


async def test_infill_is_the_servers_own_until_a_control_token_would_act(fake, proxy):
    server = fake("llama", special_tokens=FIM_TOKENS)
    server.routes["/infill"] = lambda _: {"relayed": True}
    client, token = await proxy(server), "<|im_end|>"
    assert (await client.post("/infill", INFILL | {"input_prefix": token})).json == {"relayed": True}
    assert (await client.post("/infill", INFILL | {"prompt": token})).status == 200
    (token_id,) = (await client.post("/tokenize", {"content": token})).json["tokens"]
    assert token in server.generations[-1].prompt
    assert token_id not in server.prompt_ids()

    strict = await proxy(server, control_tokens="reject")
    assert (await strict.post("/infill", INFILL | {"input_prefix": token})).json["error"][
        "code"
    ] == "control_token"
