"""On real servers, a thinking model thinks freely and only its answer is constrained."""

import json

import pytest

from tests.parsers.answers import as_format, as_tool, ask, record
from tests.servers.model import EOS_ID, OWN, save_tokenizer
from tests.servers.vllm import vllm_server

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% if enable_thinking is false %}\n</think>\n\n{% endif %}{% endif %}"
)
CITY = record(city={"enum": ["Paris", "Rome"]})
ASKED = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
    "max_tokens": 80,
}
CLOSER_ID = 4


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    """vLLM with a reasoning parser, which needs the markers as tokens: two spare ones are renamed."""
    folder = tmp_path_factory.mktemp("tokenizer")
    save_tokenizer(folder, add_bos=False, template=OWN)
    for file in folder.iterdir():
        text = file.read_text("utf-8").replace("<repo_name>", "<think>").replace("<reponame>", "</think>")
        file.write_text(text, "utf-8")
    flags = ["--tokenizer", folder, "--reasoning-parser", "deepseek_r1"]
    flags += ["--override-generation-config", '{"max_new_tokens": 300}']
    with vllm_server(context=512, flags=flags) as server:
        yield server


@pytest.fixture(
    params=[pytest.param("llama", marks=pytest.mark.llama), pytest.param("gated", marks=pytest.mark.vllm)]
)
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def template(tmp_path):
    (path := tmp_path / "thinking.jinja").write_text(TEMPLATE)
    return str(path)


def is_city(answer):
    return answer.finish == "stop" and json.loads(answer.text)["city"] in ("Paris", "Rome")


async def test_thoughts_are_free_and_the_answer_is_not(server, template, proxy):
    chatshim = await proxy(server, template=template, json={"retries": 0, "describe": False})
    # This model never learned to close its thoughts, so it ends its turn inside them.
    ending = {"logit_bias": {EOS_ID: 5}}
    if server.kind == "vllm":
        ending = {"logit_bias": {EOS_ID: 100, CLOSER_ID: -100}, "min_tokens": 4}
    answer = await ask(chatshim, **ASKED, **ending, response_format=as_format(CITY), stream=True)
    assert is_city(answer), answer
    assert answer.reasoning

    answer = await ask(chatshim, **ASKED, response_format=as_format(CITY), reasoning_effort="none")
    assert is_city(answer), answer
    assert not answer.reasoning


@pytest.mark.vllm
async def test_the_grammar_binds_where_the_parser_lets_it(gated, template, proxy):
    chatshim = await proxy(gated, template=template, json={"retries": 0})
    closing = {"logit_bias": {CLOSER_ID: 100}}
    answer = await ask(chatshim, **ASKED, **closing, response_format=as_format(CITY))
    assert is_city(answer), answer
    assert "thoughts-closed" not in answer.rules

    forced = {"tools": [as_tool("visit", CITY)], "tool_choice": "required", "parallel_tool_calls": False}
    answer = await ask(chatshim, **ASKED, **closing, **forced)
    assert (answer.calls[0][0], answer.finish) == ("visit", "tool_calls"), answer

    for prompt in ("Hello", [19556]):
        answer = await ask(chatshim, prompt=prompt, guided_choice=["qx", "zj"])
        assert answer.text in ("qx", "zj"), answer


async def test_a_budget_ends_the_reasoning_before_a_constrained_answer(server, template, proxy):
    chatshim = await proxy(server, template=template, json={"retries": 0, "describe": False})
    answer = await ask(chatshim, **ASKED, response_format=as_format(CITY), thinking_token_budget=3)
    assert is_city(answer), answer
    assert "reasoning-budget" in answer.rules
    assert answer.usage["completion_tokens_details"]["reasoning_tokens"] <= 3


@pytest.mark.vllm
async def test_the_servers_own_budget_works_on_its_chat_route(gated, proxy):
    chatshim = await proxy(gated, chats_as="chat", control_tokens="parse")
    opened = [*ASKED["messages"], {"role": "assistant", "content": "<think>"}]
    body = ASKED | {"messages": opened, "max_tokens": 12, "logit_bias": {EOS_ID: -100}}
    answer = await ask(chatshim, **body, thinking_budget_tokens=3)
    assert answer.reasoning and answer.text, answer
    assert 0 < answer.usage["completion_tokens_details"]["reasoning_tokens"] <= 3


@pytest.mark.vllm
async def test_the_generation_configs_limit_is_found(gated, proxy):
    explained = await (await proxy(gated)).post("/chatshim/explain", {"messages": ASKED["messages"]})
    assert explained.json["upstream"]["body"]["max_tokens"] == 300
