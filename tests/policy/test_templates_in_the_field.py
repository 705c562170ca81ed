"""Faults that users of model servers and gateways reported, each under its name in the list of cases."""

import csv
import json

import pytest

from tests.corpus import shared_file
from tests.policy.prompting import (
    CHAT,
    COMPLETIONS,
    EXPLAIN,
    IMAGE,
    KINDS,
    PLAIN,
    assistant,
    chatml,
    content,
    controls,
    exchange,
    refusal,
    seen,
    succeed,
    system,
    template_file,
    text_part,
    user,
)
from tests.servers.script import STALL

pytestmark = [pytest.mark.usefixtures("hub"), pytest.mark.parametrize("kind", KINDS)]

TEMPLATES = shared_file("data/chat-templates")
with shared_file("data/field-cases.tsv").open(encoding="utf-8") as file:
    REQUESTS = {
        row["kind"]: row["request"] for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
    }


def case(name):
    """The path and the body."""
    _, path, rest = REQUESTS[name].split(" ", 2)
    return path, json.JSONDecoder().raw_decode(rest)[0]


def published(name):
    return str(TEMPLATES / f"{name}.jinja")


@pytest.fixture
def start(kind, fake, proxy):
    async def both(server=None, **keys):
        upstream = fake(kind, **server or {})
        return upstream, await proxy(upstream, **{"template": "chatml"} | keys)

    return both


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("roles/several-system", "qwen-3.5", "system\nBe brief.\n\nUse metric units.<|im_end|>"),
        ("roles/developer", "qwen-3.5", "system\nAnswer in Dutch.<|im_end|>"),
        ("roles/no-system", "gemma-2", "user\nBe brief.\n\nName a river.<end_of_turn>"),
        ("roles/alternation", "gemma-2", "user\nHere is a list.\n\nSort it.<end_of_turn>"),
        ("message-shape/tool-arguments", "qwen-3.5", "<parameter=port>\nBrest\n</parameter>"),
    ],
    ids=lambda value: value if "/" in value and "<" not in value else "",
)
async def test_the_text_reaches_the_prompt(start, name, template, expected):
    upstream, client = await start(template=published(template))
    await succeed(client, *case(name))
    assert expected in seen(upstream)


async def test_message_shape_tool_arguments_as_text_or_empty(start):
    upstream, client = await start(template=published("deepseek-r1"))
    path, body = case("message-shape/tool-arguments")
    await succeed(client, path, body)
    assert '{"port":"Brest"}' in seen(upstream).replace(": ", ":")
    await succeed(client, path, body | {"messages": [user("Tide?"), *exchange(arguments="")]})
    assert "{}" in seen(upstream)


async def test_message_shape_content_parts(start):
    upstream, client = await start(chats_as="completion")
    path, body = case("message-shape/content-parts")
    parts = body["messages"][0]["content"]
    messages = [system(parts), user(parts), assistant(parts), user("Tide?"), *exchange(result=parts)]
    await succeed(client, path, {"messages": messages})
    assert seen(upstream).count("Name a\nriver.") == 4
    await refusal(client, path, {"messages": [user([text_part("See"), IMAGE])]})


async def test_prefix_cache_system_hoist(start):
    upstream, client = await start(template=published("gemma-2"))
    path, body = case("prefix-cache/system-hoist")
    await succeed(client, path, body)
    first = seen(upstream)
    await succeed(client, path, {"messages": [*body["messages"], assistant("Seine."), user("More.")]})
    assert first.index("Loire.") < first.index("Budget: 900.")
    assert seen(upstream).startswith(first)


async def test_template_missing(start, kind):
    base = {"template": None}
    upstream, client = await start(base, template="vicuna")
    await succeed(client, *case("template/missing"))
    assert seen(upstream).endswith("USER: Name a river. ASSISTANT:")
    if kind != "llama":  # This vocabulary supports llama.cpp's fallback; a live test has one that does not.
        _, client = await start(base, template="auto")
        assert "`template`" in (await refusal(client, *case("template/missing")))["message"]


async def test_template_twice_or_ignored(start, tmp_path):
    upstream, client = await start(template=template_file(tmp_path, PLAIN))
    await succeed(client, *case("template/twice-or-ignored"))
    assert upstream.generations[-1].request.path != CHAT
    assert seen(upstream) == "user: Name a river.<|im_end|>assistant:"


async def test_template_str_vs_chat(start):
    path, body = case("template/str-vs-chat")
    for mode, prompt in (("completion", body["prompt"]), ("chat", chatml(("user", body["prompt"])))):
        upstream, client = await start(prompts_as=mode)
        await succeed(client, path, body)
        assert seen(upstream) == prompt


async def test_preview_final_prompt(start):
    upstream, client = await start()
    path, body = case("preview/final-prompt")
    await succeed(client, path, body)
    sent, count = upstream.generations[-1], len(upstream.generations)
    explained = (await succeed(client, EXPLAIN, body)).json
    assert (explained["prompt"], explained["tokens"]) == (sent.prompt, sent.prompt_ids)
    assert explained["upstream"] == {"path": sent.request.path, "body": sent.request.body}
    assert "describe-tools" in [change["rule"] for change in explained["changes"]]
    assert len(upstream.generations) == count


async def test_bos_double(start):
    upstream, client = await start({"bos_token": "<s>", "add_bos": True}, template="llama-2")
    await succeed(client, *case("bos/double"))
    ids = upstream.prompt_ids()
    await succeed(client, CHAT, {"messages": [user("Name a river.")]})
    assert (ids, controls(upstream, ids)) == (upstream.prompt_ids(), ["<s>"])


async def test_bos_missing(start, kind):
    upstream, client = await start({"bos_token": "<bos>"}, bos="always", bos_token="<bos>")
    path, body = case("bos/missing")
    ids = upstream.vocabulary.encode(body["prompt"])
    for prompt in [body["prompt"], "<bos>" + body["prompt"], *[ids] * (kind != "tgi")]:
        await succeed(client, path, body | {"prompt": prompt})
        assert seen(upstream) == "<bos>" + body["prompt"]


@pytest.mark.parametrize("add_bos", [False, True])
async def test_empty_no_tokens(start, add_bos):
    upstream, client = await start({"add_bos": add_bos}, bos_token="<|im_start|>")
    reply = await succeed(client, *case("empty/no-tokens"))
    assert (seen(upstream), reply.json["choices"][0]["text"]) == ("<|im_start|>", "Hello there!")


async def test_empty_string_vs_array(start):
    _, client = await start()
    error = await refusal(client, *case("empty/string-vs-array"))
    assert (error["param"], "empty string" in error["message"]) == ("prompt", True)


async def test_prefill_closed_turn(start):
    upstream, client = await start()
    await succeed(client, *case("prefill/closed-turn"))
    assert seen(upstream) == chatml(("user", "Name a river.")) + "The longest one is"


async def test_prefill_with_thinking(start):
    upstream, client = await start({"added_tokens": ["<think>", "</think>"]}, template=published("qwen-3.5"))
    path, body = case("prefill/with-thinking")
    assert content(await succeed(client, path, body)) == "Hello there!"
    assert seen(upstream).endswith("</think>\n\nIt is the")

    upstream.script(" Nile</think>Nile.")
    reply = await succeed(client, path, body | {"messages": [user("Name a river."), assistant("<think>The")]})
    message = reply.json["choices"][0]["message"]
    assert (message["reasoning_content"].strip(), message["content"]) == ("Nile", "Nile.")


async def test_stop_leak(start):
    upstream, client = await start(template="gemma")
    upstream.default = ["Nile.<end_of", "_turn>more"]
    events = (await succeed(client, *case("stop/leak"))).events
    choices = [choice for event in events for choice in event["choices"]]
    assert "".join(choice["delta"].get("content") or "" for choice in choices) == "Nile."
    assert choices[-1]["finish_reason"] == "stop"


async def test_stop_ignored(start):
    upstream, client = await start()
    await succeed(client, COMPLETIONS, {"prompt": "a"})

    def ignoring_stops(generation):
        generation.stop = ()
        return [" four five six seven eight", STALL]

    upstream.default = ignoring_stops
    path, body = case("stop/ignored")
    events = (await succeed(client, path, body | {"stream": True})).events
    choices = [choice for event in events for choice in event["choices"]]
    assert ("".join(one["text"] for one in choices), choices[-1]["finish_reason"]) == (" four five ", "stop")


async def test_special_tokens_in_content(start):
    upstream, client = await start()
    path, body = case("special-tokens/in-content")
    question = body["messages"][0]["content"]
    await succeed(client, path, {"messages": [*body["messages"], *exchange(result=question)]})
    assert controls(upstream, upstream.prompt_ids()).count("<|im_end|>") == 3
    assert seen(upstream).replace("\u200b", "").count(question) == 2


async def test_fim_suffix(start):
    path, body = case("fim/suffix")
    upstream, client = await start(fim_format="<filename>{prefix}<gh_stars>{suffix}<file_sep>")
    await succeed(client, path, body)
    assert seen(upstream) == f"<filename>{body['prompt']}<gh_stars>{body['suffix']}<file_sep>"
    _, client = await start()
    assert (await refusal(client, path, body))["param"] == "suffix"
