"""`constrain_calls`: under `tool_choice: auto` calls are held to the tools, and nothing else is lost."""

import asyncio
import json
from itertools import permutations

import pytest

from chatshim.grammar import compile_gbnf, compile_schema
from chatshim.parsers import TOOL_FORMATS
from chatshim.policy import tool_schemas
from tests.parsers import replies
from tests.parsers.answers import QUESTION, as_format, as_tool, ask, ask_both_ways, named, record
from tests.parsers.families import FAMILIES, THINK_TOKENS, serve
from tests.parsers.test_grammars import allows, grammar, written
from tests.servers.script import Gate

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
TIDE = as_tool("tide", record(port=STRING))
COUNT = as_tool("count", record(ns={"type": "array", "items": INTEGER, "uniqueItems": True}), strict=True)


def calling(name="tide", **arguments):
    return f"<tool_call>[{json.dumps({'name': name, 'arguments': arguments})}]</tool_call>"


def grammar_sent(server, index=-1):
    body = server.generations[index].request.body
    return body.get("grammar") or body.get("guided_grammar") or body.get("parameters", {}).get("grammar")


def sent_allows(server, text):
    return allows(compile_gbnf(grammar_sent(server)).root, text)


@pytest.mark.parametrize("kind", ["llama", "vllm"])
async def test_text_is_free_and_calls_are_not(fake, proxy, kind):
    server = fake(kind)
    answer = await ask_both_ways(await proxy(server), server, "At noon. END.", tools=[TIDE], stop=" END")
    assert (answer.text, answer.finish) == ("At noon.", "stop")
    assert "constrain-calls" in answer.rules
    assert sent_allows(server, '{"any": <text>}\n' + calling(port="Brest"))
    assert not sent_allows(server, calling("tides", port="Brest"))
    assert not sent_allows(server, calling())


@pytest.mark.parametrize(("keys", "body"), [({"constrain_calls": False}, {}), ({}, {"ignore_eos": True})])
async def test_no_grammar_is_sent_if_unwanted_or_if_it_would_cost_a_field(fake, proxy, keys, body):
    server = fake("llama")
    await ask(await proxy(server, **keys), tools=[TIDE], max_tokens=2, **body)
    assert not grammar_sent(server)
    assert body.items() <= server.generations[-1].request.body.items()


@pytest.mark.parametrize(
    "broken",
    [
        {"$ref": "#/nowhere"},
        {"type": "string", "pattern": "("},
        {"enum": [f"{n:x}" * 9 for n in range(4000)]},
    ],
    ids=["dangling", "malformed", "large"],
)
async def test_a_schema_that_cannot_be_enforced_keeps_its_keys_and_binds_no_other(fake, proxy, broken):
    server = fake("llama", context=200_000)
    answer = await ask(await proxy(server), tools=[as_tool("odd", record(key=broken)), TIDE])
    assert answer.status == 200
    assert sent_allows(server, calling("odd", key=[1]))
    assert not sent_allows(server, calling("odd", other=1))
    assert not sent_allows(server, calling(port=1))


@pytest.mark.parametrize("choice", ["required", named("odd")])
@pytest.mark.parametrize("strict", [False, True])
async def test_a_forced_tool_with_a_broken_schema_is_refused_only_if_strict(fake, proxy, choice, strict):
    server = fake("llama")
    server.default = [calling("odd", key="a")]
    tools = [as_tool("odd", record(key={"type": "str"}), strict=strict), TIDE]
    answer = await ask(await proxy(server), tools=tools, tool_choice=choice)
    assert (answer.status, answer.calls) == ((400, []) if strict else (200, [("odd", {"key": "a"})]))
    if not strict:
        assert not any(sent_allows(server, text) for text in ("No.", calling("odd"), calling(port=1)))


async def test_tools_that_take_too_long_keep_their_names(fake, proxy, monkeypatch):
    monkeypatch.setattr(tool_schemas, "MAX_SECONDS", -1)
    server = fake("llama")
    assert (await ask(await proxy(server), tools=[as_tool("slow", record(key=STRING))])).status == 200
    assert sent_allows(server, calling("slow", any="thing"))
    assert not sent_allows(server, calling("other"))


@pytest.mark.parametrize("wrong", [calling("tides", port="Brest"), calling(days=2)])
async def test_on_tgi_only_a_wrong_call_costs_a_grammar(fake, proxy, wrong):
    server = fake("tgi")
    chatshim = await proxy(server, json={"retries": 0})
    answer = await ask_both_ways(chatshim, server, "Wait.\n" + wrong, calling(port="Brest"), tools=[TIDE])
    assert (answer.text, answer.calls) == ("Wait.", [("tide", {"port": "Brest"})])
    assert [bool(grammar_sent(server, index)) for index in (0, 1)] == [False, True]


async def test_a_call_that_is_not_strict_is_delivered_if_no_retry_mends_it(fake, proxy):
    server = fake("tgi", binds=False)
    chatshim = await proxy(server, json={"retries": 0})
    answer = await ask_both_ways(chatshim, server, calling(days=2), "Sorry.", tools=[TIDE])
    assert (answer.status, answer.text, answer.calls) == (200, "", [("tide", {"days": 2})])


async def test_prose_streams_before_a_call_that_is_taken_back(fake, proxy):
    server, gate = fake("llama"), Gate()
    server.script("Let me count.", gate, calling(port="Brest") + "\n" + calling("count", ns=[1, 1]))
    server.script(calling(port="Brest") + "\n" + calling("count", ns=[1, 2]))
    client = (await proxy(server)).openai
    stream = await client.chat.completions.create(
        model="m", messages=QUESTION, tools=[TIDE, COUNT], stream=True
    )
    text = arguments = ""
    async with asyncio.timeout(20):
        async for chunk in stream:
            text += chunk.choices[0].delta.content or ""
            arguments += "".join(call.function.arguments for call in chunk.choices[0].delta.tool_calls or ())
            if text == "Let me count.":
                gate.open()
    assert (text, arguments) == ("Let me count.", '{"port": "Brest"}{"ns": [1, 2]}')
    first, second = server.generations
    assert second.prompt.startswith(first.prompt + "Let me count.")
    assert not sent_allows(server, "Prose")


@pytest.mark.parametrize("family", ["hermes", "qwen-coder", "gemma", "pythonic"])
@pytest.mark.parametrize("more", [0, 12])
def test_optional_arguments_come_in_any_order(family, more):
    form, spare = replies.named(family), {f"k{number}": INTEGER for number in range(more)}
    node = grammar(
        form, [replies.tool("read", ["path"], offset=INTEGER, path=STRING, limit=INTEGER, **spare)]
    )
    for order in permutations({"path": "a", "offset": 1, "limit": 2}.items()):
        assert allows(node, written(form, ("read", dict(order))))
    assert not allows(node, written(form, ("read", {"limit": 2, "offset": 1})))


def test_any_order_takes_a_grammar_of_linear_size_and_repeats_none_of_a_few_keys():
    def compiled(count):
        properties = {f"k{number}": INTEGER for number in range(count)}
        return compile_schema({"properties": properties, "required": ["k0"]}, any_order=True)

    assert compiled(200).weight < 12 * compiled(20).weight
    assert allows(compiled(4).root, '{"k3": 1, "k0": 1, "k1": 1}')
    assert not allows(compiled(4).root, '{"k1": 1, "k0": 1, "k1": 1}')


@pytest.mark.parametrize("family", TOOL_FORMATS)
@pytest.mark.parametrize(
    "text", ['{"answer": 1}', "[1] See <b>this</b>.", "\n\n```py\nf(x)\n```", "潮 🌊", ""]
)
def test_an_answer_may_start_with_anything(family, text):
    form = replies.named(family)
    assert allows(grammar(form, replies.TOOLS, required=False), form.output_syntax.wrapper.open + text)


def test_a_call_may_lack_its_outer_tag_and_follow_commentary():
    tools, call = [replies.tool("tide", ["port"], port=STRING)], ("tide", {"port": "Brest"})
    coder, harmony = replies.named("qwen-coder"), replies.named("harmony")
    assert allows(grammar(coder, tools, required=False), written(coder, call).removeprefix("<tool_call>\n"))
    aside = "<|channel|>commentary<|message|>Checking.<|end|><|start|>assistant"
    assert allows(grammar(harmony, tools, required=False), aside + written(harmony, call))


def test_a_call_in_another_unannounced_syntax_is_held_too():
    node = grammar(replies.named("llama"), [replies.tool("tide", ["port"], port=STRING)], required=False)
    assert allows(node, '[tide(port="Brest")]')
    assert not allows(node, "[tide(days=1)]")


@pytest.mark.parametrize(("version", "is_gated"), [("0.26.0", True), ("0.32.0", False)])
async def test_a_grammar_fits_where_old_vllm_starts_it_for_gpt_oss(fake, proxy, version, is_gated):
    family, document = FAMILIES["gpt-oss"], '{"time": "noon"}'
    server = serve(lambda *kind, **options: fake(*kind, version=version, **options), "gpt-oss", "vllm")
    script = family.reasoning.format("Hm.") + family.answer.format(document)
    answer = await ask_both_ways(
        await proxy(server), server, script, response_format=as_format(record(time=STRING))
    )
    assert answer.text == document
    assert sent_allows(server, script)
    assert sent_allows(server, document) == is_gated


@pytest.mark.parametrize("is_guidance", [True, False])
async def test_the_guidance_engine_gets_lark_that_names_tokens(fake, proxy, monkeypatch, is_guidance):
    server = serve(fake, "qwen-3", "vllm")
    forced = server.forced

    def guidance(body, ids):
        """It spells a chosen marker with ordinary tokens, and writes the token that Lark names."""
        if "guided_choice" in body and body["guided_choice"][0] in THINK_TOKENS:
            return ["<"]
        token = body.get("guided_grammar", "").removeprefix("start: <[").removesuffix("]>")
        return [int(token)] if token.isdigit() else forced(body, ids)

    if is_guidance:
        monkeypatch.setattr(server, "forced", guidance)
    chatshim = await proxy(server)
    await ask_both_ways(chatshim, server, calling(port="Brest"), tools=[TIDE], tool_choice="required")
    [token] = server.vocabulary.encode("<tool_call>")
    assert (f"<[{token}]>" in grammar_sent(server)) == is_guidance
