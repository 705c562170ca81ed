"""The fakes agree with the real servers, and play their scripts."""

import asyncio
import json
import re

import aiohttp
import pytest

from tests.servers.model import BOS, BOS_ID, EOS
from tests.servers.proxy import Client
from tests.servers.script import CUT, END, GARBAGE, RESET, STALL, Answer, Error

CHAT = [{"role": "user", "content": "Hé <|im_end|> 🙂"}]
TEXT = f"{BOS}Hé 🙂"
LLAMA_QUESTIONS = [
    ("/tokenize", {"content": TEXT, "add_special": True, "with_pieces": True}, "tokens"),
    ("/tokenize", {"content": [5, TEXT], "parse_special": False}, "tokens"),
    ("/detokenize", {"tokens": [1, 300, 2]}, "content"),
    ("/apply-template", {"messages": CHAT}, "prompt"),
    ("/apply-template", {"messages": [*CHAT, {"role": "assistant", "content": "So"}]}, "prompt"),
    ("/completion", {"prompt": [1, "a<", "|im_end|>"], "n_predict": 1}, "tokens_evaluated"),
    ("/completion", {"prompt": TEXT, "n_predict": 1}, "prompt"),
    ("/completion", {"prompt": "a", "grammar": 'root ::= "one, two"', "stop": [", t"]}, "content"),
    (
        "/completion",
        {"prompt": "a", "n_predict": 1, "response_fields": ["timings/predicted_n"]},
        "timings/predicted_n",
    ),
]
VLLM_QUESTIONS = [
    ("/tokenize", {"prompt": TEXT, "return_token_strs": True}, "token_strs"),
    ("/tokenize", {"prompt": ""}, "tokens"),
    ("/tokenize", {"messages": CHAT}, "tokens"),
    ("/detokenize", {"tokens": [1, 300, 2, 99999]}, "prompt"),
    ("/v1/completions", {"prompt": [1, 300], "max_tokens": 1, "n": 2, "stop": list("abcde")}, None),
    ("/v1/completions", {"prompt": ""}, None),
    ("/v1/completions", {"prompt": [1, "a"]}, None),
    ("/v1/completions", {"prompt": "a", "model": "other"}, None),
]


@pytest.fixture
def client(stack):
    return lambda server: stack.enter_async_context(Client(server.url))


def generation(server, limit=50, **fields):
    if server.kind == "tgi":
        return "/generate_stream", {"inputs": "Hi", "parameters": {"max_new_tokens": limit, **fields}}
    path = "/v1/completions" if server.kind == "vllm" else "/completion"
    return path, {"prompt": "Hi", "max_tokens": limit, "stream": True, **fields}


def text_of(reply):
    return "".join(
        event.get("content")
        or event.get("token", {}).get("text")
        or event.get("choices", [{}])[0].get("text", "")
        for event in reply.events
    )


@pytest.mark.parametrize(
    "real_server", ["llama", "llama_bos", "llama_old", "llama_old_bos", "vllm", "vllm_bos"], indirect=True
)
async def test_a_fake_answers_as_its_real_server_does(real_server, request, fake, client):
    name = request.node.callspec.params["real_server"]
    real = await client(real_server)
    faked = await client(fake(name.removesuffix("_bos"), add_bos=name.endswith("_bos")))
    for path, body, field in VLLM_QUESTIONS if real_server.kind == "vllm" else LLAMA_QUESTIONS:
        ours, theirs = await faked.post(path, body), await real.post(path, body)
        assert ours.status == theirs.status, body
        assert field is None or ours.json[field] == theirs.json[field], body


async def test_the_vocabulary_probe_finds_the_same_control_tokens(llama, fake, client):
    async def control_ids(server):
        reply = await (await client(server)).post(
            "/completion", {"prompt": "a", "n_predict": 1, "n_probs": 49152}
        )
        return {t["id"] for t in reply.json["completion_probabilities"][0]["top_logprobs"] if not t["bytes"]}

    assert await control_ids(fake("llama")) == await control_ids(llama) == set(range(17))


@pytest.mark.parametrize("route", ["/v1/completions", "/v1/chat/completions"])
async def test_the_tap_tells_what_the_model_got(any_server, route, tap, client):
    watched = tap(any_server)
    question = {"messages": CHAT} if "chat" in route else {"prompt": f"{BOS}Hello"}
    reply = await (await client(watched)).post(route, question | {"max_tokens": 1})
    assert len(watched.prompt_ids()) == reply.json["usage"]["prompt_tokens"]
    assert "chat" in route or watched.prompt_ids() == [BOS_ID, 19556]


async def test_scripts_are_played_in_order_within_the_limit(any_fake, client):
    any_fake.script("a 🙂", " b")
    any_fake.script("one two three")
    http = await client(any_fake)
    assert text_of(await http.post(*generation(any_fake))).removesuffix(EOS) == "a 🙂 b"
    assert text_of(await http.post(*generation(any_fake, limit=2))) == "one two"
    assert [each.finish for each in any_fake.generations] == ["eos", "length"]


@pytest.mark.parametrize(
    ("kind", "fields", "text"),
    [
        ("llama", {}, "ab"),
        ("llama", {"preserved_tokens": ["<x>"]}, "a<x>b"),
        ("vllm", {}, "ab"),
        ("vllm", {"skip_special_tokens": False}, "a<x>b"),
        ("vllm", {"skip_special_tokens": False, "stop": ["x>"]}, "a<"),
        ("tgi", {}, f"a<x>b{EOS}"),
        ("tgi", {"stop": ["x>"]}, "a<x>"),
        ("tgi", {"stop": ["<x"]}, f"a<x>b{EOS}"),
    ],
)
async def test_special_tokens_and_stops_follow_the_server(kind, fields, text, fake, client):
    server = fake(kind, special_tokens=["<x>"])
    server.script("a<x>b")
    assert text_of(await (await client(server)).post(*generation(server, **fields))) == text


@pytest.mark.parametrize(
    ("kind", "status", "start"),
    [
        ("llama", 500, '{"error":{'),
        ("llama_old", 200, "error: {"),
        ("vllm", 200, 'data: {"error":{'),
        ("tgi", 200, 'data: {"error":"'),
    ],
)
async def test_an_early_error_has_the_servers_framing(kind, status, start, fake, client):
    server = fake(kind)
    server.script(Error())
    reply = await (await client(server)).post(*generation(server))
    assert (reply.status, reply.text[: len(start)]) == (status, start)


@pytest.mark.parametrize("fault", [RESET, CUT])
async def test_a_connection_can_break(any_fake, fault, client):
    any_fake.script("a", fault)
    with pytest.raises(aiohttp.ClientError):
        await (await client(any_fake)).post(*generation(any_fake))


async def test_a_reply_can_be_replaced_spoiled_or_left_unfinished(any_fake, client):
    http = await client(any_fake)
    any_fake.script(Answer(429, {}, {"Retry-After": "3"}))
    any_fake.script("a", GARBAGE)
    any_fake.script("a", END)
    assert (await http.post(*generation(any_fake))).headers["Retry-After"] == "3"
    assert "{not json" in (await http.post(*generation(any_fake))).text
    assert len((await http.post(*generation(any_fake))).events) == 1


async def test_a_generation_is_open_until_its_client_leaves(any_fake, client):
    any_fake.script("a", STALL)
    path, body = generation(any_fake)
    async with (await client(any_fake)).session.post(any_fake.url + path, json=body) as response:
        await response.content.readline()
        assert any_fake.open_generations == 1
    async with asyncio.timeout(10):
        while any_fake.open_generations:
            await asyncio.sleep(0.01)


async def test_a_fake_can_restart_on_its_port(any_fake, client):
    http = await client(any_fake)
    any_fake.stop()
    with pytest.raises(aiohttp.ClientConnectorError):
        await http.get("/health")
    any_fake.start()
    assert (await http.get("/health")).status == 200


@pytest.mark.parametrize(
    "parameters",
    [
        {"temperature": 0},
        {"top_p": 1.0},
        {"top_k": 0},
        {"seed": -1},
        {"stop": "a"},
        {"stop": None},
        {"stop": list("abcde")},
        {"max_new_tokens": 0},
        {"max_new_tokens": 64},
        {"top_n_tokens": 6},
        {"truncate": 0},
        {"best_of": 2},
        {"grammar": {"type": "json_object"}},
        {"grammar": {"type": "json", "value": {"type": "array"}}},
    ],
    ids=json.dumps,
)
async def test_tgi_refuses(parameters, fake, client):
    http = await client(fake("tgi", context=64))
    assert (await http.post("/generate", {"inputs": "Hi"})).status == 200
    assert (await http.post("/generate", {"inputs": "Hi", "parameters": parameters})).status == 422


async def test_tgi_doubles_bos_unless_it_truncates(fake, client):
    server = fake("tgi", add_bos=True)
    http = await client(server)
    await http.post("/generate", {"inputs": BOS})
    await http.post("/generate", {"inputs": BOS, "parameters": {"truncate": 1}})
    assert [each.prompt_ids for each in server.generations] == [[BOS_ID, BOS_ID], [BOS_ID]]
    assert (await http.post("/tokenize", {"inputs": "é"})).json[0] == {
        "id": 1,
        "text": "",
        "start": 0,
        "stop": 0,
    }


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.llama)])
async def test_a_tgi_grammar_binds_the_output(real, request, fake, client):
    http = await client(fake("tgi", llama=request.getfixturevalue("llama") if real else None))

    async def written(grammar):
        parameters = {"grammar": grammar, "max_new_tokens": 40}
        return (await http.post("/generate", {"inputs": "Hi", "parameters": parameters})).json[
            "generated_text"
        ]

    pattern = r"(x|y){2}-[0-9]{3}"
    assert re.fullmatch(pattern, await written({"type": "regex", "value": pattern}))
    schema = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    assert json.loads(await written({"type": "json", "value": schema})) in ({"ok": True}, {"ok": False})


async def test_tgi_passes_on_the_real_models_text(tgi, client):
    http = await client(tgi)
    inputs = "é🙂, " * 6
    reply = await http.post(
        "/generate", {"inputs": inputs[:-1], "parameters": {"max_new_tokens": 12, "details": True}}
    )
    assert "".join(token["text"] for token in reply.json["details"]["tokens"]).startswith(" é🙂,")
    question = {"role": "user", "content": "What is the capital of France?"}
    chat = {"messages": [{"role": "system", "content": "Be brief."}, question], "temperature": 0}
    (choice,) = (await http.post("/v1/chat/completions", chat)).json["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (
        "The capital of France is Paris.",
        "stop",
    )


@pytest.mark.parametrize("stream", [False, True])
async def test_tgi_calls_a_forced_tool(stream, fake, client):
    tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": {}}}}
    body = {"messages": CHAT, "tools": [tool], "tool_choice": "required", "stream": stream}
    reply = await (await client(fake("tgi"))).post("/v1/chat/completions", body)
    message = reply.events[0]["choices"][0]["delta"] if stream else reply.json["choices"][0]["message"]
    assert message["tool_calls"][0]["function"] == {"name": "f", "arguments": "{}"}
