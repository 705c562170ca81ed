"""BOS and empty prompts, beyond the table that the live matrix checks."""

import pytest

from tests.policy.prompting import (
    CHAT,
    COMPLETIONS,
    IMAGE,
    KINDS,
    PLAIN,
    assistant,
    refusal,
    rules,
    seen,
    succeed,
    template_file,
    user,
)

pytestmark = pytest.mark.usefixtures("hub")

LLAMA_2 = {"bos_token": "<s>", "eos_token": "</s>", "add_bos": True}


@pytest.mark.parametrize("kind", KINDS)
async def test_a_bos_further_in_stays(kind, fake, proxy):
    upstream = fake(kind, **LLAMA_2)
    client = await proxy(upstream, template="llama-2", eos_token="</s>")
    await succeed(client, CHAT, {"messages": [user("a"), assistant("b"), user("c")]})
    assert seen(upstream) == "<s>[INST] a [/INST] b </s><s>[INST] c [/INST]"


@pytest.mark.parametrize(
    ("add_bos", "mode", "prompt"),
    [(True, "auto", "<s>a"), (False, "auto", "\n <s>a"), (False, "always", "<s>a"), (True, "never", "a")],
)
async def test_white_space_before_a_written_bos_does_not_hide_it(fake, proxy, add_bos, mode, prompt):
    upstream = fake("vllm", **LLAMA_2 | {"add_bos": add_bos})
    await succeed(await proxy(upstream, bos=mode, bos_token="<s>"), COMPLETIONS, {"prompt": "\n <s>a"})
    assert seen(upstream) == prompt


async def test_a_bos_that_llama_cpp_invents_does_not_count(fake, proxy):
    upstream = fake("llama", bos_token=None, template=PLAIN)
    await succeed(await proxy(upstream), COMPLETIONS, {"prompt": ""})
    assert seen(upstream) == "<|im_end|>"


async def test_always_is_refused_where_no_bos_is_known(fake, proxy):
    client = await proxy(fake("vllm", tokenizer_info=False), bos="always")
    assert "bos_token" in (await refusal(client, COMPLETIONS, {"prompt": "a"}, 503))["message"]


async def test_a_bos_that_only_the_config_can_name_is_not_doubled_on_tgi(fake, proxy, tmp_path):
    upstream = fake("tgi", bos_token="<|go|>", add_bos=True)
    template = template_file(tmp_path, "{{ bos_token }}" + PLAIN)
    await succeed(
        await proxy(upstream, bos_token="<|go|>", template=template), CHAT, {"messages": [user("a")]}
    )
    assert seen(upstream) == "<|go|>user: a<|im_end|>assistant:"


@pytest.mark.parametrize("kind", KINDS)
async def test_a_configured_bos_replaces_the_one_that_is_added(kind, fake, proxy):
    upstream = fake(kind, **LLAMA_2)
    client = await proxy(upstream, bos_token="<|endoftext|>")
    if kind == "tgi":
        assert "bos_token" in (await refusal(client, COMPLETIONS, {"prompt": "a"}, 503))["message"]
    else:
        await succeed(client, COMPLETIONS, {"prompt": "a"})
        assert seen(upstream) == "<|endoftext|>a"


async def test_a_client_can_decline_special_tokens(fake, proxy):
    upstream = fake("vllm", **LLAMA_2)
    await succeed(await proxy(upstream), COMPLETIONS, {"prompt": "a", "add_special_tokens": False})
    assert seen(upstream) == "a"


async def test_an_image_is_refused_where_the_chat_route_would_break_the_bos_rule(fake, proxy):
    client = await proxy(fake("llama", add_bos=True), bos="never")
    assert "bos: never" in (await refusal(client, CHAT, {"messages": [user([IMAGE])]}))["message"]
    native = {"prompt": {"prompt_string": "a", "multimodal_data": ["AAAA"]}}
    assert "BOS" in (await refusal(client, "/completion", native))["message"]


async def test_an_empty_prompt_starts_a_document_or_is_refused(any_fake, proxy):
    keys = {"bos_token": "<|im_start|>"}
    starting, refusing = await proxy(any_fake, **keys), await proxy(any_fake, empty_prompt="reject", **keys)
    for body in ({"prompt": ""}, {"prompt": [""]}, {"prompt": None}, {}):
        assert "empty-prompt" in rules(await succeed(starting, COMPLETIONS, body))
        assert seen(any_fake) == "<|im_start|>"
        assert (await refusal(refusing, COMPLETIONS, body))["code"] == "empty_prompt"
    assert (await refusal(refusing, COMPLETIONS, {"prompt": ["a", ""]}))["code"] == "empty_prompt"
    for path, field, value in (
        (COMPLETIONS, "prompt", []),
        (COMPLETIONS, "prompt", [[]]),
        (CHAT, "messages", []),
    ):
        assert (await refusal(starting, path, {field: value}))["param"] == field
