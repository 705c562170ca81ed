from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, decoders, models

from chatshim.backends.token_texts import token_texts
from tests.servers.model import BOS, EOS, EOS_ID
from tests.servers.script import Answer

EXPLAIN, SPELL = "/chatshim/explain", "/chatshim/explain?spell=true"
UNIQUE = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}


def chat(text="Hi", **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", chat()),
        ("/v1/chat/completions", chat(f"a{EOS}b")),
        ("/v1/completions", {"prompt": ""}),
        ("/v1/completions", {"prompt": f"{BOS}Hi"}),
        ("/v1/responses", {"input": "Hi"}),
    ],
)
async def test_it_tells_what_a_generation_then_sends(any_fake, proxy, path, body):
    client = await proxy(any_fake)
    await client.gateway.probed()
    any_fake.generations.clear()
    plan = (await client.post(EXPLAIN, body)).json
    assert not any_fake.generations

    assert (await client.post(path, body)).status == 200
    [generation] = any_fake.generations
    assert (plan["tokens"], plan["prompt"]) == (generation.prompt_ids, generation.prompt)
    assert plan["token_count"] == len(generation.prompt_ids)
    assert plan["upstream"] == {"path": generation.request.path, "body": generation.request.body}


@pytest.mark.parametrize("text", ["Hi", "é 😀 𝔘𝔫 漢字\r\n\t  x", "a \ufffd b \0"])
async def test_spelled_tokens_make_up_the_prompt(any_server, proxy, text):
    plan = (await (await proxy(any_server)).post(SPELL, chat(text))).json
    assert "".join(token["text"] for token in plan["spelled"]) == plan["prompt"]
    assert [one for token in plan["spelled"] for one in token["ids"]] == plan["tokens"]


async def test_a_marker_that_a_client_spells_is_not_flagged_as_control(any_server, proxy):
    plan = (await (await proxy(any_server)).post(SPELL, chat(f"a{EOS}b"))).json
    assert [token["text"] for token in plan["spelled"] if token["control"]] == [BOS, EOS, BOS, EOS, BOS]
    assert plan["tokens"].count(EOS_ID) == 2


@pytest.mark.parametrize(("path", "calls"), [(EXPLAIN, 1), (SPELL, 3)])
async def test_the_calls_to_the_server_do_not_grow_with_the_prompt(fake, proxy, path, calls):
    server = fake("vllm")
    client = await proxy(server)
    await client.post(EXPLAIN, chat())
    before = len(server.requests)
    plan = (await client.post(path, chat(" ".join(f"{n} {chr(0x1F600 + n)}" for n in range(80))))).json
    assert sum(request.path.endswith("tokenize") for request in server.requests[before:]) == calls
    assert ("spelled" in plan) == (path == SPELL)


async def test_tokens_that_the_server_cannot_spell_are_still_listed(fake, proxy):
    server = fake("llama")
    client = await proxy(server)
    tokens = (await client.post(EXPLAIN, chat())).json["tokens"]
    server.routes["/detokenize"] = Answer(400, {"error": "no"})
    plan = (await client.post(SPELL, chat())).json
    assert (plan["spelled"], plan["tokens"]) == (None, tokens)


@pytest.mark.parametrize(
    ("keys", "body", "template"),
    [
        ({}, chat(), "from the server"),
        ({"template": "zephyr"}, chat(), "zephyr"),
        ({"chats_as": "chat"}, chat(), "applied by the server"),
        ({}, {"prompt": "Hi"}, None),
        ({"prompts_as": "chat"}, {"prompt": "Hi"}, "from the server"),
    ],
)
async def test_it_says_where_the_template_came_from(fake, proxy, keys, body, template):
    plan = (await (await proxy(fake("llama"), **keys)).post(EXPLAIN, body)).json
    assert plan["template"] == template
    assert (plan["prompt"] is None) == ("chats_as" in keys)
    assert (plan["model"], plan["server"], plan["context"]) == ("m", "llama.cpp", 4096)


async def test_it_gives_the_grammar_and_what_that_leaves_to_validation(fake, proxy):
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": UNIQUE}}
    plan = (await (await proxy(fake("llama"))).post(EXPLAIN, chat(response_format=form))).json
    assert plan["grammar"] == plan["upstream"]["body"]["grammar"]
    assert plan["relaxed"] == ["#/uniqueItems"]


async def test_each_prompt_of_a_batch_is_explained(fake, proxy):
    plan = (await (await proxy(fake("llama"))).post(EXPLAIN, {"prompt": ["a", "b"]})).json
    assert [plan["prompt"], *(one["prompt"] for one in plan["batch"])] == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [(EXPLAIN, {"messages": []}, "messages"), (f"{EXPLAIN}?spell=maybe", chat(), "spell")],
)
async def test_a_bad_request_is_refused_by_name(fake, proxy, path, body, param):
    reply = await (await proxy(fake("llama"))).post(path, body)
    assert (reply.status, reply.json["error"]["param"]) == (400, param)


async def test_sentencepiece_tokens_keep_their_spaces_and_bytes():
    pieces = ["<s>", "▁a", "▁b", "<0xC3>", "<0xA9>"]
    tokenizer = Tokenizer(models.BPE({piece: place for place, piece in enumerate(pieces)}, []))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)

    async def detokenize(ids):
        return tokenizer.decode(ids)

    backend = SimpleNamespace(model_info=SimpleNamespace(special_tokens={"<s>": 0}), detokenize=detokenize)
    spelled = await token_texts(backend, [0, 1, 3, 4, 2])
    assert [(one.ids, one.text) for one in spelled] == [
        ((0,), "<s>"),
        ((1,), " a"),
        ((3, 4), "é"),
        ((2,), " b"),
    ]
