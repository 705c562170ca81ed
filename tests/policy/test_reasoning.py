"""A thinking model thinks freely, and only its answer is constrained."""

import pytest

from tests.parsers.answers import QUESTION, as_format, as_tool, ask, ask_both_ways, record
from tests.parsers.families import FAMILIES, THINKERS, serve

FORM = as_format(record(n={"type": "integer"}))
DOCUMENT = '{"n": 13}'


@pytest.fixture(params=THINKERS)
def name(request):
    return request.param


def written(name, thoughts, answer):
    return FAMILIES[name].reasoning.format(thoughts) + FAMILIES[name].answer.format(answer)


@pytest.mark.parametrize("kind", ["llama", "vllm"])
async def test_reasoning_opener_in_prompt(fake, proxy, name, kind):
    server = serve(fake, name, kind)
    answer = await ask_both_ways(await proxy(server), server, written(name, "A river.", "Nile."))
    assert (answer.reasoning, answer.text, answer.finish) == ("A river.", "Nile.", "stop")


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_reasoning_json_disables_thinking(fake, proxy, name, chats_as):
    server = serve(fake, name, "vllm")
    body = {"response_format": FORM, "chat_template_kwargs": {"enable_thinking": True}}
    script = written(name, 'Is it {"n": 1}?', DOCUMENT)
    answer = await ask_both_ways(await proxy(server, chats_as=chats_as), server, script, **body)
    assert (answer.reasoning, answer.text, answer.finish) == ('Is it {"n": 1}?', DOCUMENT, "stop")


async def test_thoughts_fit_the_regex_that_tgi_is_given(fake, proxy):
    server = fake("tgi")
    chatshim = await proxy(server, reasoning_format="think")
    answer = await ask_both_ways(chatshim, server, written("qwen-3", "Add.", DOCUMENT), response_format=FORM)
    assert (answer.reasoning, answer.text) == ("Add.", DOCUMENT)


async def test_reasoning_json_in_wrong_field(fake, proxy, name):
    server = serve(fake, name)
    body = {"response_format": FORM, "include_reasoning": False}
    answer = await ask_both_ways(await proxy(server), server, written(name, "Add.", DOCUMENT), **body)
    assert (answer.reasoning, answer.text, answer.finish) == ("", DOCUMENT, "stop")


@pytest.mark.parametrize("shown", [True, False])
async def test_a_model_that_stops_in_its_thoughts_is_made_to_answer(fake, proxy, name, shown):
    server, family = serve(fake, name), FAMILIES[name]
    unclosed = family.reasoning.partition("{}")[0] + "It is 13. <"
    body = {"response_format": FORM, "include_reasoning": shown, "max_tokens": 100}
    answer = await ask_both_ways(
        await proxy(server), server, unclosed, family.answer.format(DOCUMENT), **body
    )
    assert (answer.reasoning, answer.text) == ("It is 13. <" if shown else "", DOCUMENT)
    first, second = server.generations
    assert "It is 13." in second.prompt.removeprefix(first.prompt)
    assert second.max_tokens == 100 - len(first.tokens)
    assert answer.usage["completion_tokens"] == len(first.tokens) + len(second.tokens)


async def test_thoughts_that_use_up_the_limit_finish_as_length(fake, proxy, name):
    server = serve(fake, name)
    script = written(name, "Hm. " * 50, DOCUMENT)
    answer = await ask_both_ways(await proxy(server), server, script, response_format=FORM, max_tokens=20)
    assert (answer.text, answer.finish, answer.reasoning[:7]) == ("", "length", "Hm. Hm.")


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        ("qwen-3", {"reasoning_effort": "none"}, "assistant\n<think>\n\n</think>\n\n$"),
        ("qwen-3", {"reasoning_effort": "high"}, "assistant\n$"),
        (
            "qwen-3",
            {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}},
            "assistant\n$",
        ),
        ("gpt-oss", {"reasoning_effort": "high"}, "Reasoning: high"),
        ("gpt-oss", {"reasoning_effort": "minimal"}, "Reasoning: low"),
    ],
)
async def test_effort_drives_the_templates_own_switch(fake, proxy, name, body, expected):
    server = serve(fake, name)
    assert "reasoning-effort" in (await ask(await proxy(server), **body)).rules
    assert expected in server.generations[-1].prompt + "$"


async def test_effort_is_recorded_where_it_has_no_effect(fake, proxy):
    assert "no-effect" in (await ask(await proxy(fake("llama")), reasoning_effort="high")).rules


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
async def test_reasoning_goes_back_into_a_loop_of_calls(fake, proxy, name, key):
    server = serve(fake, name)
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
    chat = [
        *QUESTION,
        {"role": "assistant", key: "Look it up.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "14:05"},
    ]
    await ask(await proxy(server), messages=chat, tools=[as_tool("tide", record(), description="Tides")])
    assert "Look it up." in server.generations[-1].prompt


@pytest.mark.parametrize(
    ("name", "body", "ending"),
    [
        ("qwen-3", {}, "assistant\n<think>\n"),
        ("qwen-3.5", {}, "assistant\n<think>\n"),
        ("qwen-3", {"reasoning_effort": "none"}, "assistant\n<think>\n\n</think>\n\n"),
        ("qwen-3", {"prompt": "Sum:"}, "Sum:</think>"),
        ("qwen-3", {"prompt": "<think>a</think>Sum:"}, "</think>Sum:"),
        ("qwen-3", {"prompt": "</think>Sum:<think>"}, "Sum:<think></think>"),
        ("qwen-3", {"prompt": [42]}, ":</think>"),
    ],
)
async def test_a_server_that_waits_for_the_thoughts_end_gets_only_the_answers_grammar(
    fake, proxy, name, body, ending
):
    server = serve(fake, name, "vllm")
    closer = server.vocabulary.encode("</think>")[0]
    forced = server.forced
    server.forced = lambda asked, ids: (
        forced(asked, ids) and (forced(asked, ids) if closer in ids else ["no"])
    )
    server.script(("Add.</think>" if ending.endswith("<think>\n") else "") + DOCUMENT)
    answer = await ask(await proxy(server), response_format=FORM, **body)
    assert answer.text == DOCUMENT
    assert server.generations[-1].prompt.endswith(ending)
    assert server.generations[-1].request.body["guided_grammar"].count("think") == 0
