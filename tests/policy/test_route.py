"""Who renders a chat, and which template `auto` takes."""

import json

import pytest

from tests.policy.prompting import (
    CHAT,
    COMPLETIONS,
    EXPLAIN,
    IMAGE,
    KINDS,
    PLAIN,
    THOROUGH,
    refusal,
    seen,
    succeed,
    system,
    user,
)
from tests.servers.model import BOS, EOS, MODEL
from tests.servers.script import Answer

pytestmark = pytest.mark.usefixtures("hub")

HI = {"messages": [user("Hi")]}
HIDING = [("vllm", {"tokenizer_info": False}), ("tgi", {})]
THINKING = PLAIN + "{% if add_generation_prompt and enable_thinking is false %}<think></think>{% endif %}"


@pytest.fixture
def publish(hub, tmp_path):
    def write(template):
        settings = {"chat_template": template, "bos_token": BOS, "eos_token": EOS}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
        hub[MODEL] = tmp_path

    return write


async def why_chat_route(client, body=HI):
    """None if chatshim renders the chat."""
    explained = (await succeed(client, EXPLAIN, body)).json
    reason = next((one["detail"] for one in explained["changes"] if one["rule"] == "chat-route"), None)
    assert (explained["prompt"] is None) == (explained["upstream"]["path"] == CHAT) == (reason is not None)
    return reason


async def test_chats_as_chooses_the_route(fake, proxy):
    upstream, image = fake("vllm"), {"messages": [user([IMAGE])]}
    auto, raw, chat = [await proxy(upstream, chats_as=mode) for mode in ("auto", "completion", "chat")]
    assert [await why_chat_route(client) for client in (auto, raw)] == [None, None]
    assert "chats_as" in await why_chat_route(chat)
    assert "image" in await why_chat_route(auto, image)
    assert "image" in (await refusal(raw, CHAT, image))["message"]


@pytest.mark.parametrize(("kind", "options"), HIDING)
async def test_the_hubs_template_is_used_once_the_server_confirms_it(kind, options, fake, proxy, publish):
    publish(THOROUGH)
    assert await why_chat_route(await proxy(fake(kind, template=THOROUGH, **options))) is None


@pytest.mark.parametrize(("kind", "options"), HIDING)
@pytest.mark.parametrize(("published", "reason"), [(THOROUGH, "differs"), (None, "not reachable")])
async def test_an_operators_template_is_never_replaced(
    kind, options, published, reason, fake, proxy, publish
):
    if published:
        publish(published)
    upstream = fake(kind, template=PLAIN, **options)
    client = await proxy(upstream)
    assert reason in await why_chat_route(client)
    await succeed(client, CHAT, HI)
    assert seen(upstream) == "user: Hi<|im_end|>assistant:"
    assert reason in (await refusal(await proxy(upstream, chats_as="completion"), CHAT, HI))["message"]


async def test_an_operators_template_that_differs_only_for_tools_is_noticed(fake, proxy, publish):
    publish(THOROUGH)
    upstream = fake("vllm", template=THOROUGH.replace("{{ note }}", "Tools: "), tokenizer_info=False)
    assert "differs" in await why_chat_route(await proxy(upstream))


async def test_a_server_that_names_only_a_path_is_not_looked_up(fake, proxy):
    client = await proxy(fake("vllm", root="/models/smol", tokenizer_info=False))
    assert "Hub" not in await why_chat_route(client)


async def test_thinking_that_the_operator_turned_off_stays_off(fake, proxy):
    upstream = fake("llama", template=THINKING, added_tokens=["<think>", "</think>"])
    render = upstream.render
    upstream.render = lambda messages, **variables: render(messages, enable_thinking=False, **variables)
    client = await proxy(upstream)
    await succeed(client, CHAT, HI)
    assert seen(upstream).endswith("assistant:<think></think>")
    await succeed(client, CHAT, HI | {"chat_template_kwargs": {"enable_thinking": True}})
    assert seen(upstream).endswith("assistant:")


@pytest.mark.parametrize("kind", KINDS)
async def test_a_chat_is_fitted_on_the_chat_route_too(kind, fake, proxy):
    upstream = fake(kind)
    client = await proxy(upstream, chats_as="chat", template="chatml")
    await succeed(client, CHAT, {"messages": [system("a"), {"role": "developer", "content": "b"}, user("c")]})
    assert upstream.generations[-1].request.body["messages"] == [system("a\n\nb"), user("c")]


@pytest.mark.parametrize(("kind", "options"), [("vllm", {}), *HIDING])
@pytest.mark.parametrize("chats_as", ["auto", "chat"])
async def test_a_base_model_refuses_chats_and_completes(kind, options, chats_as, fake, proxy, publish):
    publish(None)
    upstream = fake(kind, template=None, **options)
    client = await proxy(upstream, chats_as=chats_as)
    assert (await refusal(client, CHAT, HI))["code"] == "no_chat_template"
    await succeed(client, COMPLETIONS, {"prompt": ""})
    assert seen(upstream) == EOS


async def test_an_embedding_model_on_vllm_needs_no_template(fake, proxy):
    upstream, vectors = fake("vllm", template=None), {"object": "list", "data": [{"embedding": [0.5]}]}
    upstream.routes |= {COMPLETIONS: Answer(404, {"detail": "Not Found"}), "/v1/embeddings": vectors}
    client = await proxy(upstream)
    assert (await succeed(client, "/v1/embeddings", {"input": "a"})).json["data"] == vectors["data"]
    assert (await client.get("/chatshim/ready")).status == 200


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("{{ raise_exception('no') }}", "template_error"),
        (
            "{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}",
            "template_over_budget",
        ),
    ],
)
async def test_a_template_that_raises_or_loops_fails_one_request(fake, proxy, fault, code):
    template = f"{{% if messages[-1].content == 'Boom' %}}{fault}{{% endif %}}{PLAIN}"
    client = await proxy(fake("vllm", template=template))
    error = await refusal(client, CHAT, {"messages": [user("Boom")]})
    assert (error["code"], "from the server" in error["message"]) == (code, True)
    await succeed(client, CHAT, HI)
