"""A table of routes against spellings: none gets round `overrides`, the cap or `system_prompt`."""

import pytest
import pytest_asyncio

from tests.servers.fake_llama import FakeLlama
from tests.servers.proxy import chatshim_in_process
from tests.servers.tgi import Tgi

pytestmark = pytest.mark.asyncio(loop_scope="module")

TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ mood }}{{ style }}"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
USER = {"role": "user", "content": "Name a river."}
CHATS = {
    "/v1/chat/completions": {"messages": [USER]},
    "/v1/responses": {"input": [USER]},
    "/v1/messages": {"messages": [USER]},
}
ROUTES = CHATS | {"/v1/completions": {"prompt": "A river"}, "/completion": {"prompt": "A river"}}
THINKING_OFF = {
    "flag": {"enable_thinking": False},
    "effort": {"reasoning_effort": "none"},
    "variable": {"chat_template_kwargs": {"enable_thinking": False}},
    "anthropic": {"thinking": {"type": "disabled"}},
    "responses": {"reasoning": {"effort": "none"}},
}
THINKING_ON = [
    {"enable_thinking": True},
    {"reasoning_effort": "high"},
    {"chat_template_kwargs": {"enable_thinking": True}},
    {"chat_template_kwargs": {"type": "any"}},
    {"thinking": {"type": "enabled", "budget_tokens": 1024}},
    {"reasoning": {"effort": "high"}},
    {"output_config": {"effort": "high"}},
    {"thinking_budget_tokens": 500},
]
SAMPLING = {"temperature": 0.25, "repetition_penalty": 1.5, "cache_prompt": False, "stop": ["there"]}
MODELS = {
    **{name: {"overrides": overrides} for name, overrides in THINKING_OFF.items()},
    "thinks": {"overrides": {"enable_thinking": True}, "defaults": THINKING_OFF["variable"]},
    "budget": {"overrides": {"thinking_budget_tokens": 2}},
    "sampling": {"overrides": SAMPLING, "defaults": {"temperature": 1}},
    "capped": {"max_output_tokens": 8},
    "prompted": {"system_prompt": "Be brief.", "prompts_as": "chat"},
    "json": {"overrides": {"response_format": {"type": "json_object"}}},
    "merged": {
        "defaults": {"chat_template_kwargs": {"mood": "calm", "style": "plain"}, "logit_bias": {"5": 1}},
        "overrides": {"chat_template_kwargs": {"style": "terse"}},
    },
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def send():
    """`await send(model, path, **fields)`: the reply, and the generation that the server last began."""
    with FakeLlama(template=TEMPLATE) as llama, Tgi() as tgi:
        models = {name: {"upstream": llama.url, **keys} for name, keys in MODELS.items()}
        models["tgi"] = {"upstream": tgi.url, "overrides": {"temperature": 0}, "max_output_tokens": 8}
        async with chatshim_in_process({"models": models, "limits": {"health_seconds": 3600}}) as client:

            async def post(model, path, script=(), **fields):
                server = tgi if model == "tgi" else llama
                if script:
                    server.script(*script)
                reply = await client.post(path, {"model": model, **ROUTES.get(path, {}), **fields})
                assert reply.status == 200, reply.text
                return reply, server.generations[-1]

            yield post


def rules(reply):
    return reply.headers.get("x-chatshim-changes", "").split(", ")


@pytest.mark.parametrize("path", CHATS)
@pytest.mark.parametrize("model", THINKING_OFF)
async def test_no_spelling_turns_thinking_back_on(send, model, path):
    for fields in THINKING_ON:
        reply, generation = await send(model, path, **fields)
        assert generation.prompt.endswith("</think>\n\n"), fields
        assert "overrides" in rules(reply)


@pytest.mark.parametrize("path", CHATS)
async def test_no_spelling_turns_thinking_off(send, path):
    for fields in [*THINKING_OFF.values(), {"thinking_budget_tokens": 0}]:
        reply, generation = await send("thinks", path, ["<think>", "Hm, hm.", "</think>", "Nile"], **fields)
        assert "</think>" not in generation.prompt and "reasoning-budget" not in rules(reply), fields


@pytest.mark.parametrize("path", CHATS)
async def test_no_spelling_raises_a_budget(send, path):
    for fields in ({"reasoning_budget_tokens": 900}, {"thinking_token_budget": -1}, THINKING_ON[3]):
        reply, _ = await send("budget", path, ["<think>", "One two three four five six."], **fields)
        assert "reasoning-budget" in rules(reply), fields


@pytest.mark.parametrize("path", ROUTES)
async def test_sampling_and_forwarded_fields_are_overridden(send, path):
    asked = {"temperature": 1, "Temperature": 1, "repeat_penalty": 1, "cache_prompt": True, "top_p": 0.5}
    reply, generation = await send("sampling", path, **asked, stop=["Hello"], stop_sequences=["Hello"])
    expected = {"temperature": 0.25, "repeat_penalty": 1.5, "cache_prompt": False, "top_p": 0.5}
    assert {name: generation.request.body.get(name) for name in asked} == expected | {"Temperature": None}
    assert "Hello" in reply.text and "Hello there" not in reply.text


@pytest.mark.parametrize("path", ROUTES)
async def test_a_client_may_ask_for_less_than_the_cap_but_not_for_more(send, path):
    for name in ("max_tokens", "max_completion_tokens", "n_predict"):
        for asked, expected in ((32_000, 8), (-1, 8), (None, 8), (3, 3)):
            reply, generation = await send("capped", path, **{name: asked})
            assert generation.request.body["n_predict"] == expected, (name, asked)
            assert ("max-output-tokens" in rules(reply)) == (asked != expected)


async def test_a_response_gives_the_limit_that_held(send):
    reply, _ = await send("capped", "/v1/responses", max_output_tokens=32_000)
    assert reply.json["max_output_tokens"] == 8


@pytest.mark.parametrize("path", ["/", "/generate", "/generate_stream"])
async def test_tgis_own_routes_follow_the_settings(send, path):
    for asked, expected in ((None, 8), (99, 8), (3, 3)):
        parameters = {"temperature": 2, "do_sample": True, "top_k": 5, "max_new_tokens": asked}
        _, generation = await send("tgi", path, inputs="A river", parameters=parameters)
        assert generation.request.body["parameters"] == {"do_sample": False, "max_new_tokens": expected}


@pytest.mark.parametrize("path", ROUTES)
async def test_an_overridden_format_replaces_the_clients(send, path):
    _, generation = await send("json", path, ["{}"], grammar='root ::= "no"')
    assert '"no"' not in generation.request.body["grammar"] and "{" in generation.request.body["grammar"]


@pytest.mark.parametrize(
    ("path", "fields", "system"),
    [
        *((path, {}, "Be brief.") for path in ROUTES),
        (
            "/v1/chat/completions",
            {"messages": [{"role": "system", "content": "Hi."}, USER]},
            "Be brief.\n\nHi.",
        ),
        ("/v1/responses", {"instructions": "Hi."}, "Be brief.\n\nHi."),
        ("/v1/messages", {"system": "Hi."}, "Be brief.\n\nHi."),
    ],
)
async def test_the_system_prompt_goes_before_the_clients(send, path, fields, system):
    reply, generation = await send("prompted", path, **fields)
    assert generation.prompt.startswith(f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n")
    assert "system-prompt" in rules(reply)


@pytest.mark.parametrize("path", CHATS)
async def test_mappings_are_merged(send, path):
    for variables, ending in (({"type": 1}, "calmterse"), ({"mood": "wild", "style": "long"}, "wildterse")):
        _, generation = await send("merged", path, chat_template_kwargs=variables, logit_bias={"6": 2})
        assert generation.prompt.endswith(ending)
        assert generation.request.body["logit_bias"] == [[5, 1], [6, 2]]
