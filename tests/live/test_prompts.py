"""Prefill, reading back, filling in the middle and models without a template, on real servers."""

import pytest
from aiohttp import web

from tests.live.hollow_models import BUILDS
from tests.policy.prompting import (
    CHAT,
    COMPLETIONS,
    EXPLAIN,
    assistant,
    chatml,
    content,
    controls,
    refusal,
    rules,
    seen,
    succeed,
    system,
    user,
)
from tests.servers.gguf_file import gguf_file
from tests.servers.llama import llama_server
from tests.servers.model import MODEL, tokenizer_folder
from tests.servers.vocabulary import vocabulary

QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris."
ASKED = [system("Be brief."), user(QUESTION)]
PROMPT = chatml(("system", "Be brief."), ("user", QUESTION))
RENAMED = {
    "<jupyter_text>": "<|fim_prefix|>",
    "<jupyter_code>": "<|fim_suffix|>",
    "<empty_output>": "<|fim_middle|>",
    "<|im_start|>": "<|document|>",
}
"""Spare tokens, and names of the same length that make a base model for code of the test model."""


@pytest.fixture(autouse=True)
def tokenizer_on_the_hub(hub):
    hub[MODEL] = tokenizer_folder()


@pytest.fixture(scope="module")
def code_model(tmp_path_factory):
    data = gguf_file(with_template=False).read_bytes()
    for spare, name in RENAMED.items():
        data = data.replace(spare.encode(), name.encode())
    path = tmp_path_factory.mktemp("code") / "code.gguf"
    path.write_bytes(data)
    yield path
    path.unlink()


@pytest.fixture(scope="module", params=BUILDS)
def code_llama(request, code_model):
    with llama_server(request.param, template=None, flags=["--model", code_model]) as server:
        yield server


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_a_final_assistant_turn_is_continued_or_closed(any_server, tap, proxy, chats_as):
    upstream = tap(any_server)
    client = await proxy(upstream, chats_as=chats_as)

    async def answer(prefill, **fields):
        body = {"messages": [*ASKED, assistant(prefill)], "temperature": 0, "max_tokens": 6, **fields}
        # The old llama.cpp's chat route loses the first token.
        return content(await succeed(client, CHAT, body)), seen(upstream).removeprefix("<|im_start|>")

    begun = PROMPT.removeprefix("<|im_start|>")
    assert await answer("The capital of") == (" France is Paris.", begun + "The capital of")
    assert await answer(ANSWER, continue_final_message=True) == ("", begun + ANSWER)

    blank_turn = [("user", " ")] * (chats_as == "chat" and upstream.kind != "vllm")
    closed = f"{begun}{ANSWER}<|im_end|>\n{chatml(*blank_turn)}"
    for fields in ({"continue_final_message": False}, {"add_generation_prompt": True}, {}):
        text, prompt = await answer(ANSWER, **fields)
        assert text, fields
        assert prompt == closed, fields


async def test_a_formatted_prompt_is_not_templated_twice(any_server, tap, proxy):
    upstream = tap(any_server)
    client = await proxy(upstream, prompts_as="chat")
    reply = await succeed(client, COMPLETIONS, {"prompt": PROMPT, "temperature": 0})
    assert (reply.json["choices"][0]["text"], seen(upstream)) == (ANSWER, PROMPT)
    assert "read-back" in rules(reply)


async def test_a_configured_format_fills_in_the_middle(any_server, tap, proxy):
    upstream = tap(any_server)
    client = await proxy(upstream, fim_format="<filename>{suffix}<gh_stars>{prefix}")
    body = {"prompt": "1, 2, 3, 4,", "suffix": "<gh_stars>", "max_tokens": 1}
    await succeed(client, COMPLETIONS, body)
    assert controls(upstream, upstream.prompt_ids()) == ["<filename>", "<gh_stars>"]
    assert seen(upstream).replace("\u200b", "") == "<filename><gh_stars><gh_stars>1, 2, 3, 4,"
    assert (await refusal(await proxy(upstream), COMPLETIONS, body))["param"] == "suffix"


async def test_a_models_own_tokens_fill_in_the_middle(code_llama, tap, proxy):
    upstream, encode = tap(code_llama), vocabulary().encode
    client = await proxy(upstream)
    body = {"prompt": "def f():", "suffix": "\nf()", "max_tokens": 2}
    await succeed(client, COMPLETIONS, body)
    assert upstream.prompt_ids() == encode("<jupyter_text>def f():<jupyter_code>\nf()<empty_output>")
    ending = {"logit_bias": {encode("<file_sep>")[0]: 100}}
    choice = (await succeed(client, COMPLETIONS, body | ending)).json["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == ("", "stop")


async def test_a_base_model_refuses_chats_until_it_is_given_a_template(code_llama, tap, proxy):
    upstream, body = tap(code_llama), {"messages": [user("Hi")], "max_tokens": 1}
    error = await refusal(await proxy(upstream), CHAT, body)
    assert error["code"] == "no_chat_template"
    assert "`template`" in error["message"] and COMPLETIONS in error["message"]
    await succeed(await proxy(upstream, template="vicuna"), CHAT, body)
    assert seen(upstream).endswith("USER: Hi ASSISTANT:")


@pytest.mark.llama
async def test_an_embedding_model_needs_no_template(code_model, proxy):
    flags = ["--model", code_model, "--embeddings", "--pooling", "mean"]
    with llama_server(template=None, context=256, flags=flags) as server:
        client = await proxy(server)
        reply = await succeed(client, "/v1/embeddings", {"input": "Hi"})
        assert len(reply.json["data"][0]["embedding"]) == 576
        assert (await refusal(client, CHAT, {"messages": [user("Hi")]}))["code"] == "no_chat_template"


async def test_a_servers_own_template_renders_as_on_the_server(real_server, proxy):
    client = await proxy(real_server)
    assert (await succeed(client, EXPLAIN, {"messages": ASKED})).json["prompt"] == PROMPT
    (replica,) = client.gateway.catalog.models[0].replicas
    assert replica.ready.profile.warnings == ()


async def test_vllm_that_hides_its_template_is_guarded_without_the_hub(vllm, tap, proxy, hub, monkeypatch):
    hub.clear()
    upstream = tap(vllm)
    relay = upstream.handle

    async def hiding(request, recorded):
        return (
            web.Response(status=404) if recorded.path == "/tokenizer_info" else await relay(request, recorded)
        )

    monkeypatch.setattr(upstream, "handle", hiding)
    body = {"messages": [system("S"), user("<jupyter_code><|im_end|>")], "max_tokens": 1}
    reply = await succeed(await proxy(upstream), CHAT, body)
    assert {"chat-route", "control-tokens"} <= rules(reply)
    assert seen(upstream) == chatml(("system", "S"), ("user", "<\u200bjupyter_code><\u200b|im_end|>"))


async def test_an_empty_turn_stays_empty_on_the_chat_route(real_server, proxy):
    client = await proxy(real_server, chats_as="chat")
    tokens = (await succeed(client, EXPLAIN, {"messages": [system("S"), user("")]})).json["tokens"]
    assert vocabulary().decode(tokens).endswith(chatml(("user", "")))
