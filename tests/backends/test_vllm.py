import pytest

from tests.servers.script import Answer, Raw

CHAT = "/v1/chat/completions"
USER = [{"role": "user", "content": "Name a river."}]


@pytest.mark.parametrize(("version", "calls"), [("0.32.0", 1), ("0.31.1", 2), ("0.1.dev8", 2)])
async def test_a_chat_with_no_limit_gets_the_rest_of_the_context(proxy, fake, version, calls):
    server = fake("vllm", version=version, context=100)
    server.default = [" on" * 200]
    chatshim = await proxy(server)
    await chatshim.gateway.probed()
    server.requests.clear()
    reply = await chatshim.post(CHAT, {"messages": USER})
    assert reply.json["usage"]["total_tokens"] == 100
    assert sum(request.method == "POST" for request in server.requests) == calls


async def test_a_full_context_is_an_overflow_and_not_a_bad_limit(proxy, vllm):
    chatshim = await proxy(vllm)
    context = (await chatshim.get("/v1/models")).json["data"][0]["max_model_len"]
    reply = await chatshim.post("/v1/completions", {"prompt": [30] * context, "max_tokens": -1})
    assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")


async def test_end_markers_go_as_ids_and_at_most_four_stops_as_text(proxy, fake):
    server = fake("vllm")
    await (await proxy(server)).post(CHAT, {"messages": USER, "stop": [*"QWXYZ"], "stop_token_ids": [9]})
    body = server.generations[-1].request.body
    assert (body["stop"], body["stop_token_ids"], body["stream"]) == ([*"QWXY"], [9, 2], True)


async def test_a_whole_reply_is_asked_for_whole(proxy, fake):
    server = fake("vllm")
    await (await proxy(server)).post(CHAT, {"messages": USER, "stream_options": {"include_usage": True}})
    assert not server.generations[-1].request.body.keys() & {"stream", "stream_options"}


@pytest.mark.parametrize("stream", [False, True])
async def test_its_own_reply_fields_reach_the_client(proxy, fake, stream):
    server = fake("vllm")
    reply = await (await proxy(server)).post(
        CHAT, {"messages": USER, "return_token_ids": True, "stream": stream}
    )
    choices = [part["choices"][0] for part in (reply.events if stream else [reply.json])]
    (generation,) = server.generations
    assert [id for choice in choices for id in choice.get("prompt_token_ids", [])] == generation.prompt_ids
    assert [id for choice in choices for id in choice.get("token_ids", [])] == [
        t.id for t in generation.tokens
    ]


async def test_an_aborted_generation_is_no_normal_finish(proxy, fake):
    server = fake("vllm")
    server.script(Raw(b'data: {"choices":[{"index":0,"text":"","finish_reason":"abort"}]}\n\n'))
    reply = await (await proxy(server)).post(CHAT, {"messages": USER, "stream": True})
    assert reply.status == 502


async def test_a_top_p_of_zero_is_greedy(proxy, fake):
    server = fake("vllm")
    assert (await (await proxy(server)).post(CHAT, {"messages": USER, "top_p": 0})).status == 200
    assert server.generations[-1].request.body["top_k"] == 1


async def test_ignore_eos_runs_past_the_end_of_the_turn(proxy, vllm):
    body = {"messages": USER, "logit_bias": {"2": 100}, "ignore_eos": True, "max_tokens": 3}
    reply = (await (await proxy(vllm)).post(CHAT, body)).json
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 3)


async def test_a_tokenizer_that_fails_past_its_last_id_still_shows_its_control_tokens(proxy, fake):
    server = fake("vllm", tokenizer_info=False, root="/models/local")
    lenient = server.routes["/detokenize"]
    server.routes["/detokenize"] = lambda request: (
        lenient(request) if server.vocabulary.holds(request.body["tokens"]) else Answer(500)
    )
    reply = await (await proxy(server)).post(CHAT, {"messages": [{"role": "user", "content": "<file_sep>"}]})
    assert "control-tokens" in reply.headers["x-chatshim-changes"]


@pytest.fixture
def unparsing(fake):
    """Like Mistral's own tokenizer, it adds BOS but reads the text of one as text."""
    server = fake("vllm", add_bos=True)
    tokenize = server.routes["/tokenize"]

    def as_text(request):
        if "prompt" in request.body:
            request.body["prompt"] = request.body["prompt"].replace("<|", "< |")
        return tokenize(request)

    server.routes["/tokenize"] = as_text
    return server


@pytest.mark.parametrize(("prompt", "sent"), [("Hi", "Hi"), ("<|im_start|>Hi", "Hi"), ("", [1])])
async def test_such_a_tokenizer_renders_chats_and_adds_bos_itself(proxy, unparsing, prompt, sent):
    chatshim = await proxy(unparsing)
    await chatshim.post(CHAT, {"messages": USER})
    await chatshim.post("/v1/completions", {"prompt": prompt})
    chat, raw = unparsing.generations
    assert (chat.request.path, raw.request.body["prompt"], raw.prompt_ids.count(1)) == (CHAT, sent, 1)


async def test_such_a_tokenizer_takes_no_configured_template(proxy, unparsing):
    reply = await (await proxy(unparsing, template="mistral")).post(CHAT, {"messages": USER})
    assert reply.status == 503
    assert "--tokenizer-mode hf" in reply.text
