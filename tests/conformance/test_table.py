"""One table of requests that mean the same on every server, whole or streamed."""

import json
import re
from dataclasses import dataclass, field

import openai
import pytest

from tests.conformance.openai_api import conforms
from tests.conformance.sdk import ask

COUNT, COUNT_IDS = "1, 2, 3, 4,", [33, 28, 216, 34, 28, 216, 35, 28, 216, 36, 28]
LETTERS = "a b c d e f"
PARIS_ID = 7042
SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": "What is the capital of France?"}
CHAT, CHAT_TOKENS = [SYSTEM, QUESTION], 24
ANSWER = "The capital of France is Paris."
PARTS = {"role": "user", "content": [{"type": "text", "text": QUESTION["content"]}]}
NEUTRAL = {"top_p": 1, "n": 1, "seed": -1, "stop": None, "logit_bias": {}, "presence_penalty": 0}
HINTS = {"user": "u", "metadata": {"a": "b"}, "store": False, "service_tier": "auto", "prompt_cache_key": "k"}
CITY = {
    "type": "object",
    "properties": {
        "city": {"enum": ["Paris", "Rome"]},
        "rank": {"type": "integer", "minimum": 1, "maximum": 9},
    },
    "required": ["city", "rank"],
    "additionalProperties": False,
}
CITY_FORMAT = {"type": "json_schema", "json_schema": {"name": "city", "strict": True, "schema": CITY}}
CITY_TEXT = re.compile(r'\s*\{\s*"city"\s*:\s*"(Paris|Rome)"\s*,\s*"rank"\s*:\s*[1-9]\s*\}\s*')
NO_EOS = {"openai": "eos_token"}
SOMETHING = re.compile(".+", re.DOTALL)


@dataclass
class Case:
    body: dict
    texts: list
    finish: str | None = "length"
    read: int | None = None
    written: int | None = None
    refused: dict = field(default_factory=dict)
    """By kind of server that has no means to honour it, a word of the error that says so."""


def completion(**fields):
    return {"prompt": COUNT, "max_tokens": 6} | fields


def chat(messages=CHAT, **fields):
    return {"messages": messages} | fields


CASES = {
    "completion": Case(completion(), [" 5, 6,"], read=11, written=6),
    "no limit means 16": Case({"prompt": COUNT}, [" 5, 6, 7, 8, 9, "], written=16),
    "token ids": Case(completion(prompt=COUNT_IDS), [" 5, 6,"], read=11),
    "batch": Case(completion(prompt=[COUNT, LETTERS], max_tokens=2), [" 5", " g h"], read=17, written=4),
    "batch of ids": Case(completion(prompt=[COUNT_IDS, COUNT_IDS[:-1]], max_tokens=1), [" ", ","], read=21),
    "batch times n": Case(
        completion(prompt=[COUNT, LETTERS], max_tokens=2, n=2), [" 5"] * 2 + [" g h"] * 2, read=17, written=8
    ),
    "echo": Case(completion(echo=True), [f"{COUNT} 5, 6,"], written=6),
    "stop as a string": Case(completion(stop="6"), [" 5, "], "stop"),
    "stop across tokens": Case(completion(stop=["5, 6"]), [" "], "stop"),
    "stop inside a token": Case(chat(stop=["apit"]), ["The c"], "stop"),
    "nine stops": Case(completion(stop=[*"abcdefgh", "6"]), [" 5, "], "stop"),
    "a stop that is only begun": Case(completion(stop=["6, x"]), [" 5, 6,"]),
    "logit_bias": Case(
        completion(logit_bias={PARIS_ID: 100}, max_tokens=2),
        [" Paris Paris"],
        refused=dict.fromkeys(("tgi", "ollama"), "logit_bias"),
    ),
    "neutral values": Case(completion(**NEUTRAL, best_of=1, logprobs=None, suffix=None), [" 5, 6,"]),
    "an unknown field": Case(completion(flavour="mint"), [" 5, 6,"]),
    "a tiny top_p is greedy": Case(completion(temperature=1.5, top_p=0.001), [" 5, 6,"]),
    "empty prompt": Case(completion(prompt="", max_tokens=2), [SOMETHING], None, read=1, refused=NO_EOS),
    "empty prompt in a list": Case(
        completion(prompt=[""], max_tokens=2), [SOMETHING], None, read=1, refused=NO_EOS
    ),
    "a chat ends by itself": Case(chat(), [ANSWER], "stop", read=CHAT_TOKENS, written=8),
    "max_tokens": Case(chat(max_tokens=2), ["The capital"], written=2),
    "max_completion_tokens": Case(chat(max_completion_tokens=2), ["The capital"], written=2),
    "n": Case(chat(n=3, max_tokens=2), ["The capital"] * 3, read=CHAT_TOKENS, written=6),
    "developer role": Case(
        chat([SYSTEM | {"role": "developer"}, QUESTION]), [ANSWER], "stop", read=CHAT_TOKENS
    ),
    "content parts": Case(chat([SYSTEM, PARTS]), [ANSWER], "stop", read=CHAT_TOKENS),
    "a final assistant turn": Case(
        chat([*CHAT, {"role": "assistant", "content": "The capital of"}]),
        [" France is Paris."],
        "stop",
        read=CHAT_TOKENS + 3,
    ),
    "neutral chat values": Case(chat(**NEUTRAL, tools=[], audio=None), [ANSWER], "stop", read=CHAT_TOKENS),
    "hints": Case(chat(**HINTS, max_tokens=2), ["The capital"], read=CHAT_TOKENS),
    "json_schema": Case(chat(response_format=CITY_FORMAT), [CITY_TEXT], "stop"),
    "json cut short": Case(chat(response_format=CITY_FORMAT, max_tokens=3), [re.compile(r"\s*\{[^}]*")]),
}


@pytest.fixture
def greedy(sdk, stream):
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return lambda **body: ask(sdk, **{"temperature": 0} | streaming | body)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case, greedy, table_server):
    if word := case.refused.get(table_server.kind):
        with pytest.raises(openai.BadRequestError, match=word):
            greedy(**case.body)
        return
    outcome = greedy(**case.body)
    for choice, text in zip(outcome.choices, case.texts, strict=True):
        if isinstance(text, re.Pattern):
            assert text.fullmatch(choice.text)
        else:
            assert choice.text == text
        assert case.finish in (None, choice.finish)
    assert case.read in (None, outcome.usage["prompt_tokens"])
    assert case.written in (None, outcome.usage["completion_tokens"])


def test_json_object(greedy):
    question = {"role": "user", "content": 'Repeat exactly: {"city": "Paris"}'}
    (choice,) = greedy(
        **chat([SYSTEM, question], response_format={"type": "json_object"}, max_tokens=80)
    ).choices
    assert choice.finish == "stop"
    assert isinstance(json.loads(choice.text), dict)


def test_a_chat_has_no_hidden_limit(greedy):
    prefill = {"role": "assistant", "content": COUNT}
    outcome = greedy(**chat([SYSTEM, {"role": "user", "content": "Count to 20."}, prefill], stop="12"))
    assert outcome.texts == [" 5, 6, 7, 8, 9, 10, 11, "]


def test_a_seed_repeats_a_sample(greedy):
    def sample(seed):
        return greedy(prompt="Once", temperature=1, max_tokens=6, seed=seed).texts[0]

    # A cached prompt is scored with slightly other rounding, so the first sample only warms the cache.
    _, first, again, *others = map(sample, [7, 7, 7, 8, 9])
    assert first == again
    assert set(others) != {first}


def test_seeded_choices_differ(greedy):
    assert len(set(greedy(prompt="Once", temperature=1, max_tokens=6, seed=7, n=3).texts)) > 1


def test_chat_logprobs(greedy):
    (choice,) = greedy(**chat(max_tokens=3, logprobs=True, top_logprobs=2)).choices
    entries = choice.logprobs["content"]
    assert [entry["token"] for entry in entries] == ["The", " capital", " of"]
    for entry in entries:
        best, second = entry["top_logprobs"]
        assert bytes(entry["bytes"]).decode() == entry["token"] == best["token"]
        assert 0 >= best["logprob"] == pytest.approx(entry["logprob"])
        assert best["logprob"] >= second["logprob"]


def test_completion_logprobs(greedy):
    scores = greedy(**completion(max_tokens=3, logprobs=2)).choices[0].logprobs
    assert scores["tokens"] == [" ", "5", ","]
    assert [offset - scores["text_offset"][0] for offset in scores["text_offset"]] == [0, 1, 2]
    for token, logprob, top in zip(
        scores["tokens"], scores["token_logprobs"], scores["top_logprobs"], strict=True
    ):
        assert len(top) == 2
        assert 0 >= max(top.values()) == top[token] == pytest.approx(logprob)


def test_the_end_of_turn_has_no_logprob(greedy):
    (choice,) = greedy(**chat(logprobs=True)).choices
    assert "".join(entry["token"] for entry in choice.logprobs["content"]) == ANSWER


def test_a_repeated_prompt_reports_cached_tokens(greedy, table_server):
    # vLLM caches whole blocks of 128 tokens, and some servers do not tell.
    _, usage = (greedy(prompt="cache " * 140, max_tokens=1).usage for _ in range(2))
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    assert (
        cached == 0
        if table_server.kind in ("tgi", "ollama", "llama-cpp-python")
        else 128 <= cached <= usage["prompt_tokens"]
    )


def test_the_model_list(sdk):
    (model,) = conforms(sdk.models.list().to_dict())["data"]
    assert conforms(sdk.models.retrieve(model["id"]).to_dict())["id"] == model["id"]
