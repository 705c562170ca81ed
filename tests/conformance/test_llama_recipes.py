"""Everyday uses on real llama.cpp, with a tap that shows what the model got."""

import json

import pytest

from tests.conformance.sdk import ask, client_for
from tests.servers.model import BOS, BOS_ID
from tests.servers.proxy import Client, chatshim_process
from tests.servers.vocabulary import vocabulary

pytestmark = pytest.mark.parametrize("real_server", ["llama", "llama_bos", "llama_old"], indirect=True)

SYSTEM = {"role": "system", "content": "You are a helpful assistant designed to output JSON."}
USER = {"role": "user", "content": "Who won the world series in 2020?"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
"""What `curl --data` sends."""


@pytest.fixture
def watched(real_server, tap):
    return tap(real_server)


def test_json_mode_under_an_openai_name(real_server):
    """The keys are named, since so small a model may otherwise go on making up new ones."""
    user = USER | {"content": USER["content"] + ' Use the one key "winner".'}
    with chatshim_process(real_server.url) as chatshim, client_for(chatshim) as sdk:
        body = {"messages": [SYSTEM, user], "response_format": {"type": "json_object"}, "temperature": 0}
        (choice,) = ask(sdk, model="gpt-3.5-turbo-0125", max_tokens=300, **body).choices
    assert choice.finish == "stop"
    assert isinstance(json.loads(choice.text), dict)


async def test_a_built_in_template_replaces_the_servers(watched):
    body = {"model": "m", "messages": [SYSTEM, USER], "max_tokens": 1}
    with chatshim_process(watched.url, "--template", "llama-2") as chatshim:
        async with Client(chatshim.url) as http:
            explained = await http.post("/chatshim/explain", body)
            assert (await http.post("/v1/chat/completions", body)).status == 200
    prompt = f"{BOS}[INST] <<SYS>>\n{SYSTEM['content']}\n<</SYS>>\n\n{USER['content']} [/INST]"
    assert explained.json["prompt"] == prompt
    assert watched.prompt_ids() == vocabulary().encode(prompt)


async def test_an_empty_native_prompt_generates_from_one_bos(watched, proxy):
    chatshim = await proxy(watched)
    reply = await chatshim.post("/completion", b'{"n_predict":10,"prompt":"","temperature":0}', FORM)
    assert reply.json["content"]
    assert reply.json["tokens_evaluated"] == 1
    assert watched.prompt_ids() == [BOS_ID]


@pytest.mark.parametrize("path", ["/completion", "/v1/completions"])
async def test_an_empty_list_is_refused(real_server, proxy, path):
    reply = await (await proxy(real_server)).post(path, {"prompt": []}, FORM)
    assert reply.status == 400
    assert "prompt" in reply.json["error"]["message"]


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_a_prompt_as_a_chat_gets_a_user_messages_tokens(watched, proxy, chats_as):
    chatshim = await proxy(watched, prompts_as="chat", chats_as=chats_as)
    await chatshim.openai.chat.completions.create(model="m", messages=[USER], max_tokens=1)
    as_message = watched.prompt_ids()
    watched.requests.clear()
    await chatshim.openai.completions.create(model="m", prompt=USER["content"], max_tokens=1)
    assert watched.prompt_ids() == as_message
    assert ("messages" in watched.generating_requests[-1].body) == (chats_as == "chat")
    assert vocabulary().decode(as_message).endswith(f"user\n{USER['content']}<|im_end|>\n{BOS}assistant\n")
