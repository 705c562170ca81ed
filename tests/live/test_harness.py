"""The requests of lm-evaluation-harness's `local-completions`, through chatshim and straight to vLLM."""

import pytest

from tests.policy.prompting import COMPLETIONS, refusal, succeed
from tests.servers.model import BOS_ID, EOS, MODEL
from tests.servers.proxy import Client
from tests.servers.vocabulary import vocabulary

TEXTS = ["Question: What is ice?\nAnswer: Frozen water", "Café 😀 in Paris"]
SCORE = {"model": MODEL, "temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}
GENERATE = {"model": MODEL, "temperature": 0, "max_tokens": 6, "seed": 1234}


def ids(text):
    return vocabulary().encode(text)


async def both(vllm, client, body):
    """vLLM's numbers vary with the batch that a prompt falls in, so each goes straight on its own."""
    prompts = body["prompt"] if isinstance(body["prompt"], list) else [body["prompt"]]
    async with Client(vllm.url) as direct:
        straight = [(await succeed(direct, COMPLETIONS, body | {"prompt": [one]})).json for one in prompts]
    return [reply["choices"][0] for reply in straight], (await succeed(client, COMPLETIONS, body)).json[
        "choices"
    ]


def greedy(logprobs):
    rows = zip(logprobs["token_logprobs"][1:], logprobs["top_logprobs"][1:], strict=True)
    return [score == max(top.values()) for score, top in rows]


@pytest.mark.parametrize("keys", [{}, {"prompts_as": "chat"}], ids=["default", "prompts as chat"])
@pytest.mark.parametrize(
    "prompts",
    [
        lambda: [ids(TEXTS[0])],
        lambda: [[BOS_ID, BOS_ID, *ids(TEXTS[1])]],
        lambda: [
            ids("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello! How can I help you today?")
        ],
        lambda: TEXTS[1],
        lambda: [ids(text) for text in TEXTS],
    ],
    ids=["ids", "ids with BOS", "the model ends", "text", "a batch"],
)
async def test_evals_echo_logprobs_are_vllms_own(vllm, proxy, prompts, keys):
    straight, through = await both(vllm, await proxy(vllm, **keys), SCORE | {"prompt": prompts()})
    assert [choice["index"] for choice in through] == list(range(len(straight)))
    for theirs, ours in zip(straight, through, strict=True):
        assert (ours["text"], ours["finish_reason"]) == (theirs["text"], theirs["finish_reason"])
        theirs, ours = theirs["logprobs"], ours["logprobs"]
        assert (ours["tokens"], ours["text_offset"]) == (theirs["tokens"], theirs["text_offset"])
        # bfloat16 sums differ in their last bits when another request shares the step.
        assert ours["token_logprobs"] == pytest.approx(theirs["token_logprobs"], abs=0.2)
        assert ours["top_logprobs"][0] is None
        assert greedy(ours) == greedy(theirs)


async def test_the_scores_are_passed_on_to_the_last_digit(vllm, fake, proxy):
    body = SCORE | {"prompt": [ids(TEXTS[1])]}
    async with Client(vllm.url) as direct:
        recorded = (await succeed(direct, COMPLETIONS, body)).json
    replaying = fake("vllm", root="/models/smollm2")
    client = await proxy(replaying)
    await succeed(client, COMPLETIONS, {"prompt": "a"})
    replaying.routes[COMPLETIONS] = recorded
    reply = (await succeed(client, COMPLETIONS, body)).json
    assert reply["choices"][0]["logprobs"] == recorded["choices"][0]["logprobs"]
    assert reply["usage"]["total_tokens"] == recorded["usage"]["total_tokens"]


async def test_generate_until_gives_vllms_own_text(vllm, proxy):
    body = GENERATE | {"prompt": [ids("1, 2, 3, 4,"), ids("a b c d e f")], "stop": ["6", "\n\n", EOS]}
    straight, through = await both(vllm, await proxy(vllm), body)
    assert [choice["text"] for choice in through] == [choice["text"] for choice in straight]
    assert [choice["finish_reason"] for choice in through] == ["stop", "length"]


@pytest.mark.parametrize("any_server", ["llama_old", "tgi"], indirect=True)
@pytest.mark.usefixtures("hub")
async def test_evals_echo_logprobs_are_refused_where_no_prompt_is_scored(any_server, proxy):
    client = await proxy(any_server)
    for prompt in ("Ice is cold", [ids("Ice is cold")]):
        error = await refusal(client, COMPLETIONS, SCORE | {"prompt": prompt})
        assert (error["param"], error["code"]) == ("echo", "unsupported_parameter")
