import pytest

USER = [{"role": "user", "content": "Name a river."}]


@pytest.fixture(params=["llama", "llama_old"])
def server(request, fake):
    return fake(request.param, context=64)


async def sent(proxy, server, **fields):
    reply = await (await proxy(server)).post("/v1/chat/completions", {"messages": USER} | fields)
    assert reply.status == 200, reply.text
    return server.generations[-1].request


async def test_it_always_streams_on_a_connection_of_its_own(proxy, server):
    request = await sent(proxy, server)
    assert (request.path, request.body["stream"]) == ("/completion", True)
    assert request.headers["Connection"] == "close"


async def test_streams_back_to_back(proxy, llama):
    chatshim = await proxy(llama)
    body = {"prompt": "1, 2,", "max_tokens": 1, "stream": True}
    replies = [await chatshim.post("/v1/completions", body) for _ in range(20)]
    assert all(reply.text.endswith("data: [DONE]\n\n") for reply in replies)


async def test_unset_fields_and_stops_are_not_sent(proxy, server):
    request = await sent(proxy, server, grammar=None, json_schema=None, stop="x", seed=None, n_probs=None)
    assert not request.body.keys() & {"grammar", "json_schema", "stop", "seed", "n_probs"}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"max_completion_tokens": 3}, {"n_predict": 3}),
        ({"n_predict": 3}, {"n_predict": 3}),
        ({"logit_bias": {"17": -4}}, {"logit_bias": [[17, -4]]}),
        ({"repetition_penalty": 1.2}, {"repeat_penalty": 1.2}),
        ({"seed": 2**32 - 1}, {"seed": 0}),
        ({"logprobs": True}, {"n_probs": 1}),
        ({"mirostat": 2}, {"mirostat": 2}),
    ],
)
async def test_fields_take_its_spelling(proxy, server, given, expected):
    assert (await sent(proxy, server, **given)).body.items() >= expected.items()


async def test_a_bias_on_no_token_is_refused(proxy, server):
    reply = await (await proxy(server)).post("/v1/completions", {"prompt": "a", "logit_bias": {"999999": 1}})
    assert (reply.status, reply.json["error"]["param"]) == (400, "logit_bias")


async def test_an_old_build_may_not_shift_its_context(proxy, fake):
    server = fake("llama_old", context=64)
    assert (await sent(proxy, server)).body["n_predict"] == 64 - len(server.prompt_ids())


async def test_its_timings_reach_the_client(proxy, server):
    reply = await (await proxy(server)).post("/v1/chat/completions", {"messages": USER})
    assert "prompt_n" in reply.json["timings"]


async def test_clean_text_costs_no_other_call(proxy, fake):
    server = fake("llama", add_bos=True)
    chatshim = await proxy(server)
    await chatshim.gateway.probed()
    server.requests.clear()
    await chatshim.post("/v1/chat/completions", {"messages": USER})
    assert [request.path for request in server.requests if request.method == "POST"] == ["/completion"]
