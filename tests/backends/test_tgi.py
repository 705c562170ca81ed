import json

import pytest

from chatshim.backends.tgi.decoders import TgiChatDecoder
from chatshim.events import Reply
from chatshim.plan import Plan, TokenPrompt
from chatshim.request import Request
from tests.corpus import shared_file
from tests.servers.script import Error

CHAT = "/v1/chat/completions"
USER = [{"role": "user", "content": "Name a river."}]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({}, {"do_sample": True}),
        ({"temperature": 1}, {"do_sample": True, "temperature": 1}),
        ({"temperature": 0, "top_p": 0.9, "top_k": 5, "seed": 3}, {"do_sample": False}),
        ({"top_p": 1, "top_k": -1, "typical_p": 1, "seed": -1}, {"do_sample": True}),
        ({"top_k": 0, "seed": -2}, {"do_sample": True, "seed": 2**64 - 2}),
        ({"presence_penalty": 0.5, "min_p": 0.1}, {"do_sample": True}),
        ({"frequency_penalty": 0.5, "temperature": 0}, {"do_sample": False, "frequency_penalty": 0.5}),
    ],
)
async def test_sampling_in_its_terms(proxy, fake, given, sent):
    server = fake("tgi")
    reply = await (await proxy(server)).post(CHAT, {"messages": USER} | given)
    assert reply.status == 200
    request = server.generations[-1].request
    assert request.path == "/generate_stream"
    assert request.body["parameters"] == sent | {"details": True, "stop": ["<|im_end|>"]}


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_a_penalty_that_it_lacks_is_recorded(proxy, fake, chats_as):
    server = fake("tgi")
    reply = await (await proxy(server, chats_as=chats_as)).post(
        CHAT, {"messages": USER, "presence_penalty": 1}
    )
    assert "no-effect" in reply.headers["x-chatshim-changes"]
    assert b"presence_penalty" not in server.generations[-1].request.data


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_a_limit_holds_past_the_first_round(proxy, fake, chats_as):
    server = fake("tgi")
    server.default = [" on" * 2100]
    reply = (
        await (await proxy(server, chats_as=chats_as)).post(CHAT, {"messages": USER, "max_tokens": 1030})
    ).json
    assert reply["choices"][0]["message"]["content"] == " on" * 1030
    assert reply["choices"][0]["finish_reason"] == "length"
    assert reply["usage"]["total_tokens"] == len(server.prompt_ids()) + 1030


async def test_an_end_on_the_last_allowed_token_is_a_stop(proxy, fake):
    server = fake("tgi")
    server.script("Nile")
    limit = len(server.vocabulary.encode("Nile")) + 1
    (choice,) = (await (await proxy(server)).post(CHAT, {"messages": USER, "max_tokens": limit})).json[
        "choices"
    ]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Nile", "stop")


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_overload_is_a_429(proxy, fake, chats_as):
    server = fake("tgi")
    server.script(Error("Model is overloaded", 429))
    reply = await (await proxy(server, chats_as=chats_as)).post(CHAT, {"messages": USER, "stream": True})
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")


async def test_ids_that_its_tokenizer_would_not_give_are_refused(proxy, fake):
    server = fake("tgi")
    letters = [id for letter in "river" for id in server.vocabulary.encode(letter)]
    reply = await (await proxy(server)).post("/v1/completions", {"prompt": letters})
    assert (reply.status, reply.json["error"]["param"]) == (400, "prompt")


def test_a_recorded_tool_stream_finishes_as_a_call():
    reader = TgiChatDecoder(Plan(Request(), TokenPrompt([]), []))
    for chunk in json.loads(shared_file("backends/tgi-data/chat-tools-stream.json").read_text()):
        reader.read(chunk)
    reader.close()
    reply = Reply()
    reply.add([event for event, _ in reader.take().events])
    (call,) = reply.calls
    assert (reader.reason, call.name) == ("tool_calls", "get_current_weather")
    assert call.id.startswith("call_")
    assert json.loads(call.arguments).keys() == {"location", "format"}


@pytest.mark.parametrize("text", [None, "Looking."])
async def test_earlier_calls_survive_its_chat_route(proxy, fake, text):
    server = fake("tgi", model="/models/local")
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"port":"Brest"}'}}
    turns = [
        *USER,
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "content": "14:05"},
    ]
    body = {
        "messages": turns,
        "tools": [{"type": "function", "function": {"name": "tide"}}],
        "reasoning_effort": "low",
    }
    reply = await (await proxy(server)).post(CHAT, body)
    assert "no-effect" in reply.headers["x-chatshim-changes"]
    assert all(word in server.generations[-1].prompt for word in ("Brest", "14:05", text or ""))


async def test_a_grammar_holds_for_one_round_only(proxy, fake):
    server = fake("tgi", binds=False)
    server.default = [" on" * 1100]
    body = {"prompt": "Go", "guided_regex": "( on)+", "max_tokens": 2000}
    (choice,) = (await (await proxy(server)).post("/v1/completions", body)).json["choices"]
    assert (choice["text"], choice["finish_reason"]) == (" on" * 1024, "length")


async def test_a_visible_end_on_the_last_allowed_token_is_no_text(proxy, fake):
    server = fake("tgi")
    server.script("yes")
    body = {"prompt": "Go", "guided_choice": ["yes", "no"], "max_tokens": 2}
    (choice,) = (await (await proxy(server)).post("/v1/completions", body)).json["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("yes", "stop")


async def test_old_releases_are_given_a_limit(proxy, fake):
    server = fake("tgi", info={"version": "2.4.0"}, context=100)
    await (await proxy(server)).post(CHAT, {"messages": USER})
    assert server.generations[-1].request.body["parameters"]["max_new_tokens"] == 100 - len(
        server.prompt_ids()
    )


async def test_a_raw_prompt_keeps_an_inline_image(proxy, fake):
    server = fake("tgi")
    chatshim = await proxy(server)
    reply = await chatshim.post(
        "/chatshim/explain", {"prompt": "![](data:image/png;base64,AA) ![](http://a)"}
    )
    assert reply.json["prompt"] == "![](data:image/png;base64,AA) !\u200b[](http://a)"


async def test_only_an_echoed_prompt_is_restored(proxy, fake):
    server = fake("tgi", add_bos=True)
    server.script("\n\nHello")
    reply = await (await proxy(server)).post("/generate", {"inputs": "<|im_start|>\n"})
    assert reply.json["generated_text"] == "\n\nHello"


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
@pytest.mark.parametrize(
    ("keys", "named", "adapter"),
    [
        ({}, "sailing-lora", "sailing-lora"),
        ({}, "m", None),
        ({}, "tgi", None),
        ({"aliases": ["gpt-*"]}, "gpt-4o", None),
        ({"upstream_model": "sailing-lora"}, "m", "sailing-lora"),
        ({"upstream_model": "sailing-lora"}, "private-lora", "sailing-lora"),
    ],
)
async def test_a_lora_adapter_answers_where_one_is_named(proxy, fake, chats_as, keys, named, adapter):
    server = fake("tgi")
    reply = await (await proxy(server, chats_as=chats_as, **keys)).post(
        CHAT, {"model": named, "messages": USER}
    )
    assert reply.json["model"] == named
    body = server.generations[-1].request.body
    if chats_as == "chat":
        assert body["model"] == (adapter or "tgi")
    else:
        assert body["parameters"].get("adapter_id") == adapter


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": USER, "adapter_id": "private-lora"}),
        ("/generate", {"inputs": "Hi", "parameters": {"adapter_id": "private-lora"}}),
    ],
)
async def test_a_configured_adapter_wins_over_the_clients(proxy, fake, path, body):
    server = fake("tgi")
    await (await proxy(server, upstream_model="sailing-lora")).post(path, body)
    assert server.generations[-1].request.body["parameters"]["adapter_id"] == "sailing-lora"


@pytest.mark.parametrize("add_bos", [False, True])
async def test_a_tokenizer_without_offsets_gives_the_same_prompts(proxy, fake, add_bos):
    prompts = []
    for offsets in (True, False):
        server = fake("tgi", offsets=offsets, add_bos=add_bos)
        messages = [{"role": "user", "content": "Say <|im_end|>."}]
        assert (await (await proxy(server)).post(CHAT, {"messages": messages})).status == 200
        prompts.append(server.prompt_ids())
    assert prompts[0] == prompts[1]
