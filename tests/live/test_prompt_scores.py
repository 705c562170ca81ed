"""`echo` with `logprobs` on real llama.cpp."""

import pytest

from tests.policy.prompting import COMPLETIONS, refusal, succeed
from tests.servers.llama import BUILDS, llama_server
from tests.servers.model import BOS, EOS, EOS_ID
from tests.servers.proxy import Client
from tests.servers.vocabulary import vocabulary

SCORE = {"temperature": 0, "max_tokens": 0, "logprobs": 1, "echo": True}
AWKWARD = f"Café 😀{EOS}\0 ok"
"""It has tokens that are parts of a character, an end token, and one that no grammar can match."""


@pytest.fixture(scope="module", params=BUILDS)
def server(request):
    with llama_server(request.param, context=256) as running:
        yield running


async def scored(client, prompt, **fields):
    return (await succeed(client, COMPLETIONS, SCORE | {"prompt": prompt} | fields)).json["choices"]


async def next_logprobs(server, ids):
    """The server's own logprob of every token that could follow."""
    body = {"prompt": ids, "n_predict": 1, "n_probs": vocabulary().size, "grammar": 'root ::= "a"'}
    async with Client(server.url) as direct:
        (entry,) = (await succeed(direct, "/completion", body)).json["completion_probabilities"]
    return {other["id"]: other["logprob"] for other in entry["top_logprobs"]}


async def test_every_token_gets_the_servers_own_logprob(server, proxy):
    ids = vocabulary().encode(AWKWARD)
    (choice,) = await scored(await proxy(server), AWKWARD)
    logprobs = choice["logprobs"]
    assert (choice["text"], choice["finish_reason"]) == (AWKWARD, "length")
    assert len(logprobs["tokens"]) == len(ids)
    assert (logprobs["token_logprobs"][0], logprobs["top_logprobs"][0]) == (None, None)
    for place in range(1, len(ids)):
        expected = await next_logprobs(server, ids[:place])
        assert logprobs["token_logprobs"][place] == pytest.approx(expected[ids[place]], abs=0.3)
        assert max(logprobs["top_logprobs"][place].values()) == pytest.approx(max(expected.values()), abs=0.3)


@pytest.mark.parametrize("favoured", [" cold", EOS, "😀"], ids=["a word", "the end", "part of a character"])
async def test_a_generated_token_always_has_the_last_entry(server, proxy, favoured):
    prompts = [vocabulary().encode(text) for text in ("Ice is", "Ice is very", "I")]
    bias = {vocabulary().encode(favoured)[0]: 100}
    choices = await scored(await proxy(server), prompts, max_tokens=1, logit_bias=bias)
    assert [len(choice["logprobs"]["token_logprobs"]) for choice in choices] == [
        len(one) + 1 for one in prompts
    ]
    assert choices[0]["text"] == "Ice is" + (favoured if favoured == " cold" else "")


async def test_a_shared_start_is_scored_once(server, tap, proxy):
    upstream = tap(server)
    client = await proxy(upstream)
    (first,) = await scored(client, "The capital of France is Paris")
    (second,) = await scored(client, "The capital of France is Rome")
    assert [one.body["n_predict"] for one in upstream.generating_requests] == [5, 1]
    *shared, paris = first["logprobs"]["token_logprobs"]
    assert second["logprobs"]["token_logprobs"][:-1] == shared
    assert second["logprobs"]["token_logprobs"][-1] < paris
    (wider,) = await scored(client, "The capital", logprobs=3)
    assert len(wider["logprobs"]["top_logprobs"][1]) >= 3


async def test_a_stream_holds_the_same_scores(server, proxy):
    client = await proxy(server)
    (whole,) = await scored(client, "Ice is cold")
    events = (await succeed(client, COMPLETIONS, SCORE | {"prompt": "Ice is cold", "stream": True})).events
    assert [
        choice["logprobs"] for event in events for choice in event["choices"] if choice.get("logprobs")
    ] == [whole["logprobs"]]


async def test_a_bos_that_the_policy_adds_lets_the_first_word_be_scored(server, proxy):
    (choice,) = await scored(await proxy(server, bos="always"), "Hello")
    assert (choice["text"], choice["logprobs"]["tokens"]) == ("Hello", [BOS, "Hello"])
    assert choice["logprobs"]["token_logprobs"][1] < 0


async def test_a_bad_prompt_is_refused_before_any_of_it_is_generated(server, tap, proxy):
    upstream = tap(server)
    client = await proxy(upstream)
    assert (await refusal(client, COMPLETIONS, SCORE | {"prompt": [500] * 300}))[
        "code"
    ] == "context_length_exceeded"
    assert (await refusal(client, COMPLETIONS, SCORE | {"prompt": [EOS_ID, 10**6]}))["param"] == "prompt"
    assert not upstream.generating_requests
