"""Request fields and reply details that only llama.cpp has work through chatshim too."""

import math

import pytest

from tests.parity.comparison import CHAT, assert_same, both_ways, observed_puppet, outcome
from tests.servers.families import FAMILIES
from tests.servers.llama import BUILDS
from tests.servers.proxy import Client, chatshim_process, config_for

pytestmark = pytest.mark.llama

QWEN = FAMILIES["qwen"]
QUESTION = {"role": "user", "content": "When is high tide?"}
BODY = {"model": "m", "messages": [QUESTION], "temperature": 0}


@pytest.fixture(scope="module", params=BUILDS)
def server(request):
    with observed_puppet(QWEN, [QWEN.script(text=["High", " tide"])], request.param, context=256) as server:
        yield server


@pytest.fixture(scope="module")
def chatshim(server):
    with chatshim_process(config=config_for(server)) as process:
        yield process


async def post_both_ways(server, chatshim, path, body):
    async with Client(server.url) as alone, Client(chatshim.url) as proxied:
        return await alone.post(path, body), await proxied.post(path, body)


@pytest.mark.parametrize(
    "fields",
    [
        {"logit_bias": [[5, -1.5], ["ebb and flow", 2]]},
        {"logit_bias": {"ebb and flow": 2}},
        {"temperature": 3, "top_k": 1},
        {"presence_penalty": 2.5, "frequency_penalty": -3},
        {"n_predict": 1, "max_tokens": 9},
        {"n_cmpl": 1},
    ],
    ids=str,
)
async def test_the_servers_own_spellings_and_ranges(server, chatshim, fields):
    await assert_same(server, chatshim, BODY | fields)


async def test_false_bans_a_token(server, chatshim):
    body = BODY | {"logit_bias": [[server.piece_ids["High"], False]], "max_tokens": 1}
    alone, proxied = await both_ways(server, chatshim, body)
    assert proxied.reply == alone.reply
    assert proxied.reply["text"] != "High"


async def test_n_predict_of_zero_fills_the_cache(server, chatshim):
    body = BODY | {"messages": [QUESTION | {"content": "Keep this."}], "n_predict": 0}
    assert "Keep this." in (await outcome(server, chatshim.url, body)).prompt


async def test_n_probs_asks_for_alternatives(server, chatshim):
    for one in await both_ways(server, chatshim, BODY | {"n_probs": 3}):
        first = one.payloads[0]["choices"][0]["logprobs"]["content"][0]
        assert (first["token"], len(first["top_logprobs"])) == ("High", 3)


async def test_probabilities_after_sampling_come_as_logprobs(server, chatshim):
    body = BODY | {"logprobs": True, "top_logprobs": 1, "post_sampling_probs": True}
    outcomes = await both_ways(server, chatshim, body)
    alone, proxied = (one.payloads[0]["choices"][0]["logprobs"]["content"][0] for one in outcomes)
    assert math.exp(proxied["logprob"]) == pytest.approx(alone["prob"])


@pytest.mark.parametrize(
    ("part", "content", "ending"),
    [("reasoning_content", "At", "<think>\nThe moon"), ("content", "", "The moon\n</think>\n\n")],
)
async def test_a_client_names_the_part_to_continue(server, chatshim, part, content, ending):
    final = {"role": "assistant", "reasoning_content": "The moon", "content": content}
    body = BODY | {
        "messages": [QUESTION, final],
        "continue_final_message": part,
        "add_generation_prompt": False,
    }
    assert (await outcome(server, chatshim.url, body)).prompt.endswith(ending)


async def test_a_stream_ends_with_timings(server, chatshim):
    for one in await both_ways(server, chatshim, BODY | {"stream": True}):
        assert one.payloads[-1]["timings"]["predicted_n"] == 3


async def test_responses_carry_progress_and_timings(chatshim):
    body = {"model": "m", "input": "Tides?", "temperature": 0, "stream": True, "store": False}
    async with Client(chatshim.url) as client:
        reply = await client.post(
            "/v1/responses", body | {"timings_per_token": True, "return_progress": True}
        )
    assert {event["type"] for event in reply.events if "prompt_progress" in event} == {"response.in_progress"}
    timed = {event["type"] for event in reply.events if "timings" in event}
    assert timed == {"response.output_text.delta", "response.completed"}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_an_error_keeps_the_servers_details(server, chatshim, stream):
    body = BODY | {"messages": [QUESTION | {"content": "tide " * 300}], "stream": stream}
    alone, proxied = await post_both_ways(server, chatshim, CHAT, body)
    assert proxied.status == alone.status == 400
    assert proxied.json["error"] == alone.json["error"] | {"code": "context_length_exceeded", "param": None}
    assert proxied.json["error"]["n_ctx"] == 256


async def test_the_server_keeps_no_raw_stream_to_resume(server, proxy, tap):
    upstream = tap(server)
    await (await proxy(upstream)).post(CHAT, BODY, {"X-Conversation-Id": "one"})
    assert "X-Conversation-Id" not in upstream.generating_requests[-1].headers
